"""The offload task's arguments: which of them each method reads, and which values make sense."""

import math
from dataclasses import dataclass
from typing import Any

from tasks.common.dtypes import short_name
from tasks.common.model_names import refuse_mistyped_shape, stored_name

LAYERS = ("linear", "mlp")
CHUNKING = ("concatenate", "chunked", "stream")
SHAPES: dict[str, dict[str, Any]] = {
    "random:qwen2.5-0.5b": {
        "model_type": "qwen2",
        "vocab_size": 151936,
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
    },
}
_SIZES = ("seq_len", "batch_size", "in_features", "out_features", "chunk_size", "pool_tensors", "pool_mib")


@dataclass(frozen=True)
class Config:
    workload: str
    method: str
    transfers: str | None
    seq_len: int
    batch_size: int
    in_features: Any  # these three are whole numbers wherever they are read, and else None
    out_features: Any
    chunk_size: Any
    pool_tensors: int | None
    pool_mib: float | None
    only: str | None
    dtype: str
    profile: bool
    graph: bool | None


def applies(axes: dict[str, Any]) -> bool:
    """For a grid's `where`: only a linear layer can be chunked."""
    return axes["workload"] == "linear" or axes["method"] not in CHUNKING


def normalize(axes: dict[str, Any]) -> dict[str, Any]:
    """An axis that the config does not read becomes None, so that equal work runs once."""
    workload, method = axes["workload"], axes["method"]
    if not applies(axes):
        raise ValueError(f"method={method} needs workload=linear; for {workload}, use method=pool")
    required = {
        "in_features": workload in LAYERS,
        "out_features": workload in LAYERS,
        "chunk_size": method in CHUNKING,
        "transfers": method in ("stream", "pool"),
        "graph": workload != "linear",
    }
    read = required | dict.fromkeys(["pool_tensors", "pool_mib", "only"], method == "pool")
    axes = {name: value if read.get(name, True) else None for name, value in axes.items()}
    for name, value in axes.items():
        if value is None and required.get(name):
            raise ValueError(f"workload={workload} with method={method} needs a value for {name}")
        if value is not None and name in _SIZES and not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive, not {value}")
    if method == "pool" and axes["pool_tensors"] is None and axes["pool_mib"] is None:
        raise ValueError("method=pool needs a limit: pool_tensors or pool_mib")
    if workload not in LAYERS:
        workload = stored_name(workload, SHAPES)
        refuse_mistyped_shape(workload, SHAPES)
    return axes | {"workload": workload, "dtype": short_name(axes["dtype"])}
