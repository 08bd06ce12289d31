"""The task's arguments, the checks that the driver can make, and the flags that Paddle reads on import."""

import math
from dataclasses import dataclass
from typing import Any

from tasks.cinn import environment, sources
from tasks.common.dtypes import short_name
from tasks.common.model_names import check_length

WARMUP_STEPS = 10


@dataclass(frozen=True)
class Config:
    model: str
    mode: str
    batch_size: int
    seq_len: int
    steps: int
    precision: str
    learning_rate: float
    weight_decay: float
    dropout: float
    seed: int
    prim_all: bool
    log_every: int
    loss_tolerance: float


def normalize(axes: dict[str, Any]) -> dict[str, Any]:
    config = Config(**axes)
    if config.steps <= WARMUP_STEPS:
        raise ValueError(f"steps must be {WARMUP_STEPS + 1} or more: the first {WARMUP_STEPS} are a warm-up")
    for name, least, below in (
        ("batch_size", 1, math.inf),
        ("seq_len", 1, math.inf),
        ("learning_rate", 0, math.inf),
        ("weight_decay", 0, math.inf),
        ("dropout", 0, 1),
        ("seed", 1, 2**31),  # Paddle's kernels take a seed of 0 to mean "none"
        ("log_every", 0, math.inf),
        ("loss_tolerance", 0, math.inf),
    ):
        if not least <= axes[name] < below:
            upper = f" and below {below}" if below < math.inf else ""
            raise ValueError(f"{name} must be at least {least}{upper}, not {axes[name]}")
    source = sources.Source.parse(config.model)
    if source.place == "folder":
        sources.family_of_folder(source.name)
    elif source.place == "name":
        sources.family_of_name(source.name)
        check_length(source.name, config.seq_len, sources.POSITIONS.get(source.name))
    environment.require()
    return axes | {"model": str(source), "precision": short_name(config.precision)}


def flags(axes: dict[str, Any]) -> dict[str, str]:
    found = {
        "FLAGS_prim_all": str(axes["prim_all"]).lower(),
        # With it, only a node's first trial would compile, and the mean compile time would be nobody's.
        "FLAGS_enable_cinn_kernel_cache": "false",
    }
    if axes["precision"] == "tf32":
        return found | {"FLAGS_cublas_allow_tf32": "true"}
    # Paddle's releases differ in whether fp32 means TF32. NVIDIA's libraries obey this over any of them.
    return found | {"NVIDIA_TF32_OVERRIDE": "0"}
