"""A model's files, and fetching them from Hugging Face.

The cache is always tried first. So trials make no request, and a sweep stays on one revision of a model.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from tasks.common.model_names import CONFIG_FILES

# The names that a checkpoint can have, the preferred one first.
TORCH_CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
PADDLE_CHECKPOINTS = ("model.safetensors", "model_state.pdparams")

VOCABULARY_FILES = ("tokenizer.json", "vocab.*", "*.model", "*.spm", "*.tiktoken")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.codes", *VOCABULARY_FILES]


def fetch_folder(name: str, with_tokenizer: bool = False) -> Path:
    """Return the cache's folder for the Hugging Face model `name`, with its config but maybe no weights.

    Another program may have cached only the files that it needed. With `with_tokenizer`, a cached folder
    is completed unless it has a tokenizer, and an image processor if the model takes images.
    """
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES, local_files_only=True))
        if has_any(folder, CONFIG_FILES) and (not with_tokenizer or _can_read_input(folder)):
            return folder
    return _download(name, _SMALL_FILES)


def fetch_weights(name: str, folder: Path, checkpoints: Sequence[str] = TORCH_CHECKPOINTS) -> None:
    """Add the weights to the folder that `fetch_folder` returned, unless it has them."""
    for checkpoint in checkpoints:
        if weight_files(folder, checkpoints):
            return
        stem, suffix = checkpoint.split(".")
        _download(name, [f"{stem}*.{suffix}", f"{checkpoint}.index.json"], revision=folder.name)


def weight_files(folder: Path, checkpoints: Sequence[str] = TORCH_CHECKPOINTS) -> list[Path]:
    """Return the files of the first checkpoint that is complete, or an empty list."""
    for checkpoint in checkpoints:
        index = folder / f"{checkpoint}.index.json"
        names = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {checkpoint}
        files = [folder / name for name in sorted(names)]
        if all(file.exists() for file in files):
            return files
    return []


def has_any(folder: Path, patterns: Sequence[str]) -> bool:
    return any(file.exists() for pattern in patterns for file in folder.glob(pattern))


def one_line(error: Exception) -> str:
    """Return the start of a library's error message, which can run to many paragraphs."""
    return " ".join(str(error).split())[:300]


def _can_read_input(folder: Path) -> bool:
    takes_images = "vision_config" in json.loads((folder / "config.json").read_bytes())
    if takes_images and not has_any(folder, PROCESSOR_FILES):
        return False
    return has_any(folder, VOCABULARY_FILES)


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, revision=revision))
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and the OS's
        raise ValueError(
            f"cannot get model {name!r} as a folder or from Hugging Face: {one_line(error)}"
        ) from error
