"""Where a model comes from, and all that is known of it before its weights are read."""

import copy
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer

from tasks.kv.config import check_length
from tasks.kv.models.shapes import RANDOM, SHAPES
from tasks.kv.models.shards import read_index

TEXT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
VISION_FAMILIES = ("llava", "idefics3")
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass
class Source:
    name: str
    config: Any
    folder: Path | None
    random: bool
    revision: str | None = None

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @property
    def head_dim(self) -> int:
        text = self.text_config
        return getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads

    @cached_property
    def tokenizer(self) -> Any:
        """None when the model has none. AutoTokenizer would make up an empty one."""
        return AutoTokenizer.from_pretrained(self.folder) if _has(self.folder, _TOKENIZER_FILES) else None

    @cached_property
    def image_processor(self) -> Any:
        """None when the model has none. It makes one tile of each image, so all take equally many tokens."""
        if not _has(self.folder, _PROCESSOR_FILES):
            return None
        from transformers import AutoImageProcessor  # slow to import, and most sweeps have no images

        return AutoImageProcessor.from_pretrained(self.folder, use_fast=False, do_image_splitting=False)

    @property
    def tokens_per_image(self) -> int:
        if self.config.model_type not in VISION_FAMILIES:
            raise ValueError(f"{self.name} takes no images: set num_images=0 or use a vision-language model")
        vision = self.config.vision_config
        patches = (vision.image_size // vision.patch_size) ** 2
        if self.config.model_type == "idefics3":
            return patches // self.config.scale_factor**2
        has_class_token = vision.model_type == "clip_vision_model"
        return patches + has_class_token - (self.config.vision_feature_select_strategy == "default")

    @property
    def max_tokens(self) -> int:
        # Past a sliding window the model evicts keys by itself, and `none` would no longer mean none.
        window = getattr(self.text_config, "sliding_window", None)
        return min(self.text_config.max_position_embeddings, window or 2**62)

    def check_length(self, input_len: int, num_images: int, output_len: int) -> None:
        image_tokens = num_images and num_images * self.tokens_per_image
        check_length(self.name, self.max_tokens, input_len, image_tokens, output_len)


def locate(model: str) -> Source:
    """Resolve the `model` axis, and download what is missing."""
    name, random = model.removeprefix(RANDOM), model.startswith(RANDOM)
    if random and name in SHAPES:
        return Source(model, AutoConfig.for_model(**copy.deepcopy(SHAPES[name])), None, random)
    local = Path(name).is_dir()
    folder = Path(name) if local else _download(name, weights=not random)
    if not (folder / "config.json").exists():
        raise ValueError(f"model {name} has no config.json")
    config = AutoConfig.from_pretrained(folder)
    _check_family(name, config)
    if not random:
        if not (files := weight_files(folder)):
            raise ValueError(f"model {name} lacks weight files; {RANDOM}{name} would time its shape")
        read_index([file for file in files if file.suffix == ".safetensors"])  # finds a damaged file early
    return Source(model, config, folder, random, revision=None if local else folder.name)


def weight_files(folder: Path) -> list[Path]:
    """The checkpoint's files, or nothing unless all of them are there."""
    for name in _WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        names = set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {name}
        if all((folder / shard).exists() for shard in names):
            return [folder / shard for shard in sorted(names)]
    return []


def _check_family(name: str, config: Any) -> None:
    kind, text_kind = config.model_type, config.get_text_config().model_type
    if kind not in TEXT_FAMILIES + VISION_FAMILIES or text_kind not in TEXT_FAMILIES:
        families = ", ".join(TEXT_FAMILIES + VISION_FAMILIES)
        raise ValueError(f"model {name} is of type {kind}; the KV study runs {families}")
    if getattr(config, "quantization_config", None):
        raise ValueError(f"model {name} is quantised; the KV study needs floating-point weights")


def _has(folder: Path | None, names: tuple[str, ...]) -> bool:
    return folder is not None and any((folder / name).exists() for name in names)


def _is_complete(folder: Path, weights: bool) -> bool:
    """Another program may have cached only the files that it needed."""
    sees = "vision_config" in json.loads((folder / "config.json").read_text())
    reads_input = _has(folder, _TOKENIZER_FILES) and (not sees or _has(folder, _PROCESSOR_FILES))
    return reads_input and (not weights or bool(weight_files(folder)))


def _download(name: str, weights: bool) -> Path:
    # The cache comes first: trials then make no request, and stay on one revision throughout a sweep.
    try:
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES, local_files_only=True))
        if _is_complete(folder, weights):
            return folder
    except (OSError, ValueError):
        pass
    try:
        # Weights come last, so a folder that has them is complete.
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
        _check_family(name, AutoConfig.from_pretrained(folder))
        for pattern in ("model*.safetensors", "pytorch_model*.bin"):
            if weights and not weight_files(folder):
                snapshot_download(name, allow_patterns=pattern)
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and the OS's
        shapes = ", ".join(RANDOM + shape for shape in SHAPES)
        cause = " ".join(str(error).split())[:300]
        raise ValueError(
            f"cannot get model {name!r} as a folder or from Hugging Face: {cause} (offline shapes: {shapes})"
        ) from error
    return folder
