"""Rounding to FP8 as `fp8` does, in one kernel."""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from tasks.kv.engines import fp8

_LARGEST, _PROMPT_EXPONENT, _LEAST_EXPONENT = map(
    tl.constexpr, (fp8.LARGEST, fp8.PROMPT_EXPONENT, fp8.LEAST_EXPONENT)
)
_BLOCK = 16384


@triton.jit
def scaled(x, scale):
    return tl.clamp(x.to(tl.float32) / scale, -_LARGEST, _LARGEST, tl.PropagateNan.ALL)


@triton.jit(do_not_specialize=["tokens"])
def _to_fp8(keys, values, out_keys, out_values, scales, tokens, DIM: tl.constexpr, BLOCK: tl.constexpr):
    sequence, part, count = tl.program_id(0), tl.program_id(1), tokens * DIM
    if part == 0:
        given, out = keys, out_keys
    else:
        given, out = values, out_values
    first = sequence.to(tl.int64) * count
    largest = tl.zeros([BLOCK], tl.float32)
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.abs(tl.load(given + first + at, at < count, 0.0).to(tl.float32)))
    bits = tl.max(largest).to(tl.int32, bitcast=True)
    exponent = tl.where(bits == 0, 0, (bits >> 23) - 126) - _PROMPT_EXPONENT  # as frexp gives it
    scale = ((tl.maximum(exponent, _LEAST_EXPONENT) + 127) << 23).to(tl.float32, bitcast=True)
    tl.store(scales + 2 * sequence + part, scale)
    for start in range(0, count, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + first + at, scaled(tl.load(given + first + at, at < count), scale), at < count)


def to_fp8(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rows, heads, tokens, dim = keys.shape
    out_keys, out_values = (keys.new_empty(keys.shape, dtype=fp8.DTYPE) for _ in range(2))
    scales = keys.new_empty(rows, heads, 2, dtype=torch.float32)
    _to_fp8[(rows * heads, 2)](
        keys.contiguous(),
        values.contiguous(),
        out_keys,
        out_values,
        scales,
        tokens,
        dim,
        _BLOCK,
        num_warps=16,
    )
    return out_keys, out_values, scales
