"""The decode step's operations in plain torch: what a CPU runs, and what the Triton kernels must match."""

import torch
import torch.nn.functional as F
from torch import Tensor


def add_norm(residual: Tensor, x: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    """Add `x` to `residual` in place, and return its RMS norm."""
    if x is not None:
        residual += x
    return weight * F.rms_norm(residual.float(), weight.shape, eps=eps).to(weight.dtype)


def gate(gate_up: Tensor) -> Tensor:
    gates, ups = gate_up.chunk(2, dim=-1)
    return F.silu(gates) * ups


def rotate_and_append(
    qkv: Tensor,
    keys: Tensor,
    values: Tensor,
    kept: int,
    step: Tensor,
    cos: Tensor,
    sin: Tensor,
    norms: tuple[Tensor, Tensor] | None,
    eps: float,
) -> Tensor:
    """Store the new key and value at `kept + step`; return the queries, (batch, head, dim)."""
    batch, kv_heads, _, dim = keys.shape
    heads = qkv.view(batch, -1, dim)
    q, k, v = heads.split([heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads], dim=1)
    if norms:
        q, k = add_norm(q, None, norms[0], eps), add_norm(k, None, norms[1], eps)

    def rotate(x: Tensor) -> Tensor:
        return x * cos[int(step)] + torch.cat([-x[..., dim // 2 :], x[..., : dim // 2]], -1) * sin[int(step)]

    keys[:, :, kept + int(step)], values[:, :, kept + int(step)] = rotate(k), v
    return rotate(q)


def attend(queries: Tensor, keys: Tensor, values: Tensor, kept: int, step: Tensor, scale: float) -> Tensor:
    """Attention over the first `kept + step + 1` tokens; returns (batch, head * dim)."""
    length = kept + int(step) + 1
    grouped = queries.unflatten(1, (keys.shape[1], -1))  # heads that share a key act as its query rows
    output = F.scaled_dot_product_attention(grouped, keys[:, :, :length], values[:, :, :length], scale=scale)
    return output.flatten(1)
