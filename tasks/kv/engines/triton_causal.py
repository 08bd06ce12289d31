"""Causal attention over whole prompts, for a server, where every prompt has a length of its own.

cuDNN's is a little quicker, but makes a plan for each new length, which takes longer than the prefill.
Torch's flash attention needs no plan, and is the one to use except on Hopper, whose instructions it lacks.
"""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import functools
import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from tasks.kv.engines import torch_ops

_TILE = 128  # queries of one program, and the keys that it reads at a time
_HEADS_AT_ONCE = 8  # their keys and values stay in the L2 cache


@triton.jit
def _absorb(
    softmax, query, keys, values, positions, start, stop, tokens, scale,
    DIM: tl.constexpr, TILE: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Add the keys from `start` to `stop` to a softmax that is under way."""
    peak, mass, total = softmax
    for first in range(start, stop, TILE):
        earlier = first + tl.arange(0, TILE)
        at = (tl.minimum(earlier, tokens - 1) if MASKED else earlier)[:, None] * DIM + tl.arange(0, DIM)
        scores = tl.dot(query, tl.trans(tl.load(keys + at)))
        if MASKED:
            scores = tl.where(earlier <= positions, scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
        value = tl.load(values + at)
        total = tl.dot(weights.to(query.dtype), value, total * decay[:, None])
    return peak, mass, total


@triton.jit(do_not_specialize=["tokens"])
def _attend_causally(
    queries, keys, values, out, tokens, scale,
    HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    sequence = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
    first = (tl.num_programs(1) - 1 - tl.program_id(1)) * TILE  # the tiles with most to read start first
    positions = (first + tl.arange(0, TILE))[:, None]
    at = ((sequence // HEADS * tokens + positions) * HEADS + sequence % HEADS) * DIM + tl.arange(0, DIM)
    query = tl.load(queries + at, positions < tokens, 0.0)
    keys += sequence // GROUP * tokens * DIM
    values += sequence // GROUP * tokens * DIM
    none = tl.zeros([TILE], tl.float32)
    softmax = none - 1e30, none, tl.zeros([TILE, DIM], tl.float32)
    softmax = _absorb(softmax, query, keys, values, positions, 0, first, tokens, scale, DIM, TILE, False)
    _, mass, total = _absorb(
        softmax, query, keys, values, positions, first, first + TILE, tokens, scale, DIM, TILE, True
    )
    tl.store(out + at, total / mass[:, None], positions < tokens)


@functools.cache
def _is_other_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major != 9


def attend_causally(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    rows, heads, tokens, dim = queries.shape
    if _is_other_gpu(queries.device) or dim not in (64, 128) or queries.itemsize != 2:
        return torch_ops.attend_causally(queries, keys, values, scale)
    queries, at_once = queries.transpose(1, 2).contiguous(), math.gcd(_HEADS_AT_ONCE, heads)
    out = torch.empty_like(queries)
    _attend_causally[(at_once, triton.cdiv(tokens, _TILE), rows * heads // at_once)](
        queries, keys.contiguous(), values.contiguous(), out, tokens, scale / math.log(2),
        heads, heads // keys.shape[1], dim, _TILE, num_warps=8, num_stages=3,
    )  # fmt: skip
    return out.flatten(2)
