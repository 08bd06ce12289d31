"""A Triton matrix product, with the settings that tune.py has found for each shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

KNOBS = ("BM", "BN", "BK", "GROUP", "num_warps", "num_stages")


@triton.jit
def kernel(a, b, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    across = tl.cdiv(N, BN)
    down, right = tl.program_id(0) // across, tl.program_id(0) % across
    down, right = tl.swizzle2d(down, right, tl.cdiv(M, BM), across, GROUP)  # neighbours share their inputs
    rows, columns = down * BM + tl.arange(0, BM)[:, None], right * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        inner = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + inner[None, :], (rows < M) & (inner[None, :] < K), 0.0)
        top = tl.load(b + inner[:, None] * N + columns, (inner[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(left, top, total)
    tl.store(out + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(a: torch.Tensor, b: torch.Tensor, **knobs: int) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    launch = kernel[lambda chosen: (triton.cdiv(m, chosen["BM"]) * triton.cdiv(n, chosen["BN"]),)]
    launch(a.contiguous(), b.contiguous(), out, m, n, k, **knobs)
    return out


class Tuned:
    """`matmul` with the settings of the nearest shape that was tuned. `winners` are the table's rows."""

    def __init__(self, winners: Sequence[Mapping[str, Any]]) -> None:
        self._rows = {tuple(map(int, row["shape"].split("x"))): row for row in winners}
        self._tuned = list(self._rows)

    def __call__(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if (shape := (a.shape[0], b.shape[1], a.shape[1])) not in self._rows:
            nearest = min(self._tuned, key=lambda one: math.dist(map(math.log, one), map(math.log, shape)))
            self._rows[shape] = self._rows[nearest]
        row = self._rows[shape]
        return a @ b if row["impl"] == "torch" else matmul(a, b, **{knob: row[knob] for knob in KNOBS})
