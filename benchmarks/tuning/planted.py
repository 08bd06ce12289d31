"""The sweep over attention.py. One config in 50 hangs, one crashes, and one is twice as fast but wrong."""

import random
from collections.abc import Mapping
from typing import Any

from orchestrator import Sweep, grid, measure, task

FAULTS = ["wrong", "hangs", "crashes", *[""] * 47]


def fault_of(knobs: Mapping[str, Any]) -> str:
    return random.Random(str(sorted(knobs.items()))).choice(FAULTS)


def inputs(shape: str) -> tuple[Any, ...]:
    import torch

    return tuple(torch.randn(*map(int, shape.split("x")), device=measure.device()).half() for _ in "qkv")


@task(preload=["torch", "benchmarks.tuning.attention"])
def attend(shape: str, impl: str, **knobs: int) -> dict[str, float]:
    from torch.nn.functional import scaled_dot_product_attention

    from benchmarks.tuning.attention import attention

    def call(*tensors: Any) -> Any:
        if impl == "torch":
            return scaled_dot_product_attention(*(one[None] for one in tensors))[0]
        return attention(tensors[0], tensors[1], tensors[2], fault, **knobs)

    fault = fault_of(knobs)
    return {"ms": measure.time(call, inputs=lambda: inputs(shape), mode="kernel", max_seconds=0.1)}


KNOBS = grid(
    BM=[16, 32, 64, 128, 256],
    BN=[16, 32, 64, 128],
    BASE_TWO=[0, 1],
    EARLY_V=[0, 1],
    num_warps=[2, 4, 8, 16],
    num_stages=[1, 2, 3, 4],
)

sweep = Sweep(
    attend,
    grid(shape=["32x4096x64"]) * (grid(impl=["torch"]) + grid(impl=["triton"]) * KNOBS),
    baseline={"impl": "torch"},
    each=["shape"],
    minimize="ms",
    needs_gpu=True,
)
