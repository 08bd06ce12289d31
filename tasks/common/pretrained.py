"""Loading a transformers model, its config and its tokenizer."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer
from typing_extensions import Self

from tasks.common import model_files
from tasks.common.model_names import RANDOM, Shapes


@dataclass
class ModelSource:
    """Where a model comes from, and what is known of it before its weights are read."""

    name: str  # the value of the `model` axis
    config: Any
    folder: Path | None  # None for a built-in shape
    random: bool
    revision: str | None = None  # the commit, if the model is from Hugging Face

    @classmethod
    def locate(cls, model: str, shapes: Shapes, with_tokenizer: bool = False) -> Self:
        """Find `model` and read its config. This downloads small files if needed, but never weights."""
        if model in shapes:
            return cls(model, AutoConfig.for_model(**copy.deepcopy(shapes[model])), None, random=True)
        name = model.removeprefix(RANDOM)
        folder, revision = Path(name), None
        if not folder.is_dir():
            try:
                folder = model_files.fetch_folder(name, with_tokenizer)
            except ValueError as error:
                raise ValueError(f"{error} (these need no files: {', '.join(shapes)})") from error
            revision = folder.name
        if not (folder / "config.json").exists():
            raise ValueError(f"model {name} has no config.json")
        with _loading(name):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return cls(model, config, folder, model.startswith(RANDOM), revision)

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, or None if it has none."""
        files = (*model_files.VOCABULARY_FILES, "tokenizer_config.json")
        if self.folder is None or not model_files.has_any(self.folder, files):
            return None
        with _loading(self.name):
            tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        # Without a vocabulary, transformers makes up a tokenizer that knows only special tokens.
        is_made_up = len(tokenizer) <= len(tokenizer.all_special_ids) + 1
        return None if is_made_up else tokenizer

    def refuse_quantised(self) -> None:
        if getattr(self.config, "quantization_config", None):
            raise ValueError(f"model {self.name} is quantised, but the study needs floating-point weights")

    def fetch_weights(self) -> None:
        """Download the checkpoint, if the model needs one that the cache lacks."""
        if self.folder and self.revision and not self.random:
            model_files.fetch_weights(self.name, self.folder)

    def load(
        self,
        auto_class: Any,
        device: str,
        may_be_new: Callable[[Any, str], bool] = lambda model, name: False,
        **options: Any,
    ) -> tuple[Any, list[str]]:
        """Return the model in evaluation mode, and the names of the weights that its checkpoint lacks.

        transformers fills such weights with noise, and only warns. Here each is an error unless
        `may_be_new(model, name)`. `options`, such as `dtype`, go to transformers.
        """
        config = copy.deepcopy(self.config)  # transformers writes the options into it
        if self.random:
            with torch.device(device):
                return auto_class.from_config(config, **options).eval(), []
        self.fetch_weights()
        with _loading(self.name):
            model, report = auto_class.from_pretrained(
                self.folder, config=config, trust_remote_code=False, output_loading_info=True, **options
            )
        missing = sorted(report["missing_keys"])
        lost = [name for name in missing if not may_be_new(model, name)]
        if lost:
            raise ValueError(f"the checkpoint of {self.name} lacks {len(lost)} tensors, such as {lost[0]}")
        return model.to(device), missing


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Turn whatever a damaged or unsuitable file raises into a `ValueError` that names the model."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # transformers' own, or that of any file reader
        raise ValueError(f"cannot load the model {name!r}: {model_files.one_line(error)}") from error
