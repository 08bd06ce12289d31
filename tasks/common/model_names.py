"""What a study's `model` axis can name, and the checks of it that need no download.

A model is a Hugging Face name or a folder. With `random:` before it, its weights are random. Each study
also has built-in shapes, such as `random:llama-7b`, which need no files at all.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

RANDOM = "random:"
CONFIG_FILES = ("config.json", "model_config.json")  # the second is PaddleNLP's older name

# The arguments of a transformers config, by a name that starts with `random:`.
Shapes = Mapping[str, Mapping[str, Any]]


def stored_name(model: str, shapes: Shapes, follow_links: bool = True) -> str:
    """Check `model`, and return it as a config stores it: with a folder's path made absolute."""
    if model in shapes:
        return model
    name = model.removeprefix(RANDOM)
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        if not (folder / "config.json").is_file():
            raise ValueError(f"the model folder {folder} has no config.json")
        path = folder.resolve() if follow_links else folder.absolute()
        return model.removesuffix(name) + str(path)
    if name.startswith((".", "/", "~")):
        raise ValueError(f"there is no model folder {folder}")
    if not name or RANDOM + name.lower() in shapes:
        raise _unknown_shape(model, shapes)
    return model


def refuse_mistyped_shape(model: str, shapes: Shapes) -> None:
    """Refuse `random:` before a bare word that is no built-in shape, without asking Hugging Face for it."""
    if model.startswith(RANDOM) and "/" not in model and model not in shapes:
        raise _unknown_shape(model, shapes)


def check_length(model: str, seq_len: int, limit: int | None) -> None:
    if limit is not None and seq_len > limit:
        raise ValueError(f"seq_len {seq_len} is too long: {model} takes at most {limit} tokens")


def _unknown_shape(model: str, shapes: Shapes) -> ValueError:
    return ValueError(f"unknown model {model!r}; the built-in shapes are {', '.join(shapes)}")
