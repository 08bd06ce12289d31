"""What the KV study needs to know of a model before its weights are read."""

from functools import cached_property
from typing import Any

from tasks.common.model_files import PROCESSOR_FILES, has_any, weight_files
from tasks.common.model_names import RANDOM
from tasks.common.pretrained import ModelSource
from tasks.kv.config import check_length
from tasks.kv.models.shapes import SHAPES
from tasks.kv.models.shards import read_index

TEXT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
VISION_FAMILIES = ("llava", "idefics3")


class Source(ModelSource):
    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @property
    def head_dim(self) -> int:
        text = self.text_config
        return getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads

    @cached_property
    def image_processor(self) -> Any:
        """None when the model has none. It makes one tile of each image, so all take equally many tokens."""
        if self.folder is None or not has_any(self.folder, PROCESSOR_FILES):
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
    """Find the model, download what is missing, and refuse it if the study cannot run it."""
    source = Source.locate(model, SHAPES, with_tokenizer=True)
    _check_family(source)
    source.refuse_quantised()
    if source.folder and not source.random:
        source.fetch_weights()
        files = weight_files(source.folder)
        if not files:
            raise ValueError(f"model {model} lacks weight files; {RANDOM}{model} would time its shape")
        read_index([file for file in files if file.suffix == ".safetensors"])  # finds a damaged file early
    return source


def _check_family(source: Source) -> None:
    kind, families = source.config.model_type, TEXT_FAMILIES + VISION_FAMILIES
    if kind not in families or source.text_config.model_type not in TEXT_FAMILIES:
        raise ValueError(f"model {source.name} is of type {kind}; the KV study runs {', '.join(families)}")
