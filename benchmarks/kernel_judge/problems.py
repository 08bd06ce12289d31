"""What the kernels compute: each problem's inputs, and the torch code that is its baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from orchestrator import measure

Kernel = Callable[..., Any]
BINS = 256


@dataclass(frozen=True)
class Problem:
    inputs: Callable[[], tuple[Any, ...]]
    reference: Kernel


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return random values. On a CPU the longer sides are an eighth as long."""
    sides = [side // 8 if measure.device() == "cpu" and side >= 1024 else side for side in shape]
    return torch.randn(sides, device=measure.device()).to(dtype)


@cache
def constant(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return normal(*shape, dtype=dtype)


def square(side: int, dtype: torch.dtype) -> Callable[[], tuple[Tensor, Tensor]]:
    return lambda: (normal(side, side, dtype=dtype), normal(side, side, dtype=dtype))


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.softmax(q.float() @ k.float().mT / q.shape[-1] ** 0.5, -1).to(v.dtype) @ v


def sort(x: Tensor) -> None:
    x.copy_(x.sort().values)


def add_into(a: Tensor, b: Tensor, out: Tensor) -> None:
    torch.add(a, b, out=out)


def with_room() -> tuple[Tensor, Tensor, Tensor]:
    a = normal(2**20)
    return a, normal(2**20), torch.empty_like(a)


def cupy_values() -> tuple[Any]:
    import cupy

    return (cupy.random.random(2**20, dtype="float32"),)


def triton_scale(x: Tensor, weights: Tensor) -> Tensor:
    from benchmarks.kernel_judge.in_triton import scale

    return scale(x, weights, backwards=False)


BF16 = torch.bfloat16
PROBLEMS = {
    "fp32_product": Problem(square(2048, torch.float32), torch.mm),
    "bf16_product": Problem(square(1024, BF16), torch.mm),
    "large_bf16_product": Problem(square(4096, BF16), torch.mm),
    "softmax": Problem(lambda: (normal(1024, 1024),), lambda x: torch.softmax(x, -1)),
    "rms_norm": Problem(lambda: (normal(1024, 1024, dtype=BF16), constant(1024, dtype=BF16)), rms_norm),
    "attention": Problem(lambda: normal(3, 1, 8, 1024, 64, dtype=BF16).unbind(), attention),
    "convolution": Problem(
        lambda: (normal(4, 32, 32, 32, dtype=BF16), constant(32, 32, 3, 3, dtype=BF16)), F.conv2d
    ),
    "column_sums": Problem(lambda: (normal(2048, 1024),), lambda x: x.sum(0)),
    "histogram": Problem(
        lambda: (torch.randint(BINS, [2**18], device=measure.device()),),
        lambda x: torch.bincount(x, minlength=BINS),
    ),
    "axpy": Problem(lambda: (normal(2**20), normal(2**20)), lambda x, y: y.add_(x, alpha=2)),
    "sort": Problem(lambda: (normal(2**18),), sort),
    "add_into": Problem(with_room, add_into),
    "cupy_square": Problem(cupy_values, lambda x: x * x),
    "scale": Problem(lambda: (normal(2**12), constant(2**12, 2**12)), triton_scale),
}
