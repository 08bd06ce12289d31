"""The tuned engine's operations in plain torch: what a CPU runs, and what the Triton kernels must match."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tasks.kv.engines import fp8
from tasks.kv.engines.cache import CacheLayer, Rotations

to_fp8 = fp8.to_fp8


def add_norm(residual: Tensor, x: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    """Add `x` to `residual` in place, and return its RMS norm."""
    if x is not None:
        residual += x
    return weight * F.rms_norm(residual.float(), weight.shape, eps=eps).to(weight.dtype)


def gated_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The first half of the linear layer's outputs gates the second."""
    gates, ups = F.linear(x, weight, bias).chunk(2, dim=-1)
    return F.silu(gates) * ups


def rotate_prompts(
    qkv: Tensor, cos: Tensor, sin: Tensor, kv_heads: int, norms: tuple[Tensor, Tensor] | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Split (row, token, all heads * dim) into queries, keys and values of (row, head, token, dim)."""
    dim = cos.shape[-1]
    heads = qkv.unflatten(2, (-1, dim)).transpose(1, 2)
    q, k, v = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], dim=1)
    if norms:
        q, k = add_norm(q, None, norms[0], eps), add_norm(k, None, norms[1], eps)

    def rotate(x: Tensor) -> Tensor:
        return x * cos + torch.cat([-x[..., dim // 2 :], x[..., : dim // 2]], -1) * sin

    return rotate(q), rotate(k).contiguous(), v.contiguous()


def attend_causally(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Attention of each token over itself and those before it. Returns (row, token, head * dim)."""
    attended = F.scaled_dot_product_attention(
        queries, keys, values, is_causal=True, scale=scale, enable_gqa=True
    )
    return attended.transpose(1, 2).flatten(2)


def rotate_and_append(
    qkv: Tensor, cache: CacheLayer, rotations: Rotations, norms: tuple[Tensor, Tensor] | None, eps: float
) -> Tensor:
    """Store each row's new key and value after those that it has. Return the queries, (row, head, dim)."""
    _, kv_heads, page_tokens, _ = cache.keys.shape
    cos, sin = (table[rotations.positions, None, None] for table in (rotations.cos, rotations.sin))
    q, k, v = rotate_prompts(qkv[:, None], cos, sin, kv_heads, norms, eps)
    if cache.scales is not None:
        k, v = fp8.quantize(k, v, cache.scales)
    rows = torch.arange(len(qkv), device=qkv.device)
    pages = rows if cache.pages is None else cache.pages[rows, cache.lengths // page_tokens]
    cache.keys[pages, :, cache.lengths % page_tokens] = k[:, :, 0]
    cache.values[pages, :, cache.lengths % page_tokens] = v[:, :, 0]
    return q[:, :, 0]


def attend(queries: Tensor, cache: CacheLayer, scale: float) -> Tensor:
    """Attention over each row's tokens, the new one included. Returns (row, head * dim)."""
    grouped = queries.unflatten(1, (cache.keys.shape[1], -1))  # heads that share a key act as its query rows
    outputs = []
    for row, length in enumerate(cache.lengths.tolist()):
        keys, values = (_first_tokens(x, cache.pages, row, length + 1) for x in (cache.keys, cache.values))
        if cache.scales is not None:
            keys, values = fp8.restore(keys, values, cache.scales[row, None], queries.dtype)
        outputs.append(F.scaled_dot_product_attention(grouped[row, None], keys, values, scale=scale))
    return torch.cat(outputs).flatten(1)


def _first_tokens(stored: Tensor, pages: Tensor | None, row: int, count: int) -> Tensor:
    """Return a row's first keys or values, (1, head, token, dim)."""
    if pages is None:
        return stored[row, None, :, :count]
    filled_pages = pages[row, : math.ceil(count / stored.shape[2])]
    return stored.transpose(0, 1)[:, filled_pages].flatten(1, 2)[None, :, :count]
