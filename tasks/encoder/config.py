"""The encoder task's arguments, and the checks that the driver can make without torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tasks.common.dtypes import short_name
from tasks.common.model_names import check_length, stored_name
from tasks.encoder.shapes import SHAPES
from tasks.encoder.texts import read_texts


@dataclass(frozen=True)
class Config:
    model: str
    seq_len: int
    batch_size: int
    dtype: str
    mode: str
    attention: str
    step: str
    texts: str | None
    text_column: str | None
    padding: str
    pad_multiple: int
    max_texts: int
    seconds: float

    @property
    def compiles(self) -> bool:
        return self.mode in ("compile", "compile_cuda_graph")

    @property
    def captures(self) -> bool:
        return self.mode in ("cuda_graph", "compile_cuda_graph")


def normalize(axes: dict[str, Any]) -> dict[str, Any]:
    config = Config(**axes)
    for name, least in (("seq_len", 4), ("batch_size", 1), ("pad_multiple", 1), ("max_texts", 1)):
        if axes[name] < least:
            raise ValueError(f"{name} must be {least} or more, not {axes[name]}")
    if not 0 < config.seconds < math.inf:
        raise ValueError(f"seconds must be a positive number, not {config.seconds}")
    axes = axes | {"model": stored_name(config.model, SHAPES), "dtype": short_name(config.dtype)}
    if shape := SHAPES.get(config.model):
        check_length(config.model, config.seq_len, shape["max_position_embeddings"])
    if config.padding == "fixed":
        axes["pad_multiple"] = 1
    if config.texts is None:
        if config.padding != "fixed" or config.text_column:
            needless = (
                f"text_column={config.text_column}" if config.text_column else f"padding={config.padding}"
            )
            raise ValueError(f"{needless} needs texts=FILE; random samples all have seq_len tokens")
        return axes
    if shape:
        raise ValueError(f"the built-in shape {config.model} has no tokenizer, so name a model to read texts")
    path = str(Path(config.texts).expanduser().resolve())
    count = min(len(read_texts(path, config.text_column)), config.max_texts)
    if count < config.batch_size:
        raise ValueError(
            f"batch_size {config.batch_size} needs at least as many texts, but {path} gives {count}"
            f" (max_texts is {config.max_texts})"
        )
    return axes | {"texts": path}
