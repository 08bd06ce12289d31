"""One Triton program for each row."""

import torch

from orchestrator import Unsupported, measure

if measure.device() != "cuda":
    raise Unsupported("Triton needs a GPU")

import triton
import triton.language as tl

WARPS = 8


@triton.jit
def normalize(x, weight, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-6)
    tl.store(out + at, row * scale * tl.load(weight + columns, inside), inside)


def kernel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    (rows, width), out = x.shape, torch.empty_like(x)
    normalize[rows,](x, weight, out, width, triton.next_power_of_2(width), num_warps=WARPS)
    return out
