"""Attention as one Triton kernel, which can be made to give a wrong result, to hang or to crash."""

from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def kernel(  # type: ignore[no-untyped-def]
    q,
    k,
    v,
    out,
    tokens,
    WIDTH: tl.constexpr,
    FAULT: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BASE_TWO: tl.constexpr,
    EARLY_V: tl.constexpr,
):
    columns = tl.program_id(1) * tokens * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = columns + (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * WIDTH
    if FAULT == "hangs":
        while tl.load(q, volatile=True) < 1e4:
            tl.store(out, 0.0)
    if FAULT == "crashes":
        tl.store(out + own.to(tl.int64) + 2**44, 0.0)
    queries, scale = tl.load(q + own), WIDTH**-0.5 * (1.44269504 if BASE_TWO else 1.0)
    peak, mass = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    total = tl.zeros((BM, WIDTH), tl.float32)
    for start in range(0, tokens // 2 if FAULT == "wrong" else tokens, BN):
        theirs = columns + (start + tl.arange(0, BN))[:, None] * WIDTH
        if EARLY_V:
            values = tl.load(v + theirs)
        scores = tl.dot(queries, tl.trans(tl.load(k + theirs))) * scale
        higher = tl.maximum(peak, tl.max(scores, 1))
        if BASE_TWO:
            weights, fading = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        else:
            weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        if not EARLY_V:
            values = tl.load(v + theirs)
        peak, mass = higher, mass * fading + tl.sum(weights, 1)
        total = tl.dot(weights.to(values.dtype), values, total * fading[:, None])
    tl.store(out + own, total / mass[:, None])


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, fault: str = "", **knobs: Any
) -> torch.Tensor:
    """The tensors are heads × tokens × width, and the blocks divide the tokens."""
    (heads, tokens, width), out = q.shape, torch.empty_like(q)
    kernel[lambda chosen: (tokens // chosen["BM"], heads)](q, k, v, out, tokens, width, fault, **knobs)
    return out
