"""The operations of `torch_ops`, as one Triton kernel each.

Lengths are never compile-time constants, so one compilation per model serves a whole sweep.
"""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from tasks.kv.engines.triton_attention import attend

__all__ = ["add_norm", "attend", "gate", "rotate_and_append"]


@triton.jit
def _add_norm(residual, x, weight, out, eps, WIDTH: tl.constexpr, BLOCK: tl.constexpr, ADD: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0) * WIDTH + columns
    total = tl.load(residual + at, inside, 0.0)
    gain = tl.load(weight + columns, inside, 0.0).to(tl.float32)
    if ADD:
        total = (total.to(tl.float32) + tl.load(x + at, inside, 0.0).to(tl.float32)).to(total.dtype)
        tl.store(residual + at, total, inside)
    wide = total.to(tl.float32)
    tl.store(out + at, wide * tl.rsqrt(tl.sum(wide * wide) / WIDTH + eps) * gain, inside)


def add_norm(residual: Tensor, x: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    rows, width = residual.shape
    out, block = torch.empty_like(residual), triton.next_power_of_2(width)
    _add_norm[(rows,)](residual, x, weight, out, eps, width, block, x is not None, num_warps=8)
    return out


@triton.jit
def _gate(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gates = tl.load(gate_up + row * 2 * WIDTH + columns, inside, 0.0).to(tl.float32)
    ups = tl.load(gate_up + row * 2 * WIDTH + WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gates * tl.sigmoid(gates) * ups, inside)


def gate(gate_up: Tensor) -> Tensor:
    rows, width = gate_up.shape[0], gate_up.shape[1] // 2
    out = gate_up.new_empty(rows, width)
    _gate[(rows, triton.cdiv(width, 1024))](gate_up, out, width, 1024)
    return out


@triton.jit
def _rotated(head, cos, sin, norm, eps, DIM: tl.constexpr, BLOCK: tl.constexpr, NORM: tl.constexpr):
    dims = tl.arange(0, BLOCK)
    inside, partners = dims < DIM, (dims + DIM // 2) % DIM
    x = tl.load(head + dims, inside, 0.0).to(tl.float32)
    partner = tl.load(head + partners, inside, 0.0).to(tl.float32)
    if NORM:
        scale = tl.rsqrt(tl.sum(x * x) / DIM + eps)
        x *= scale * tl.load(norm + dims, inside, 0.0).to(tl.float32)
        partner *= scale * tl.load(norm + partners, inside, 0.0).to(tl.float32)
    return x * cos + tl.where(dims < DIM // 2, -partner, partner) * sin


@triton.jit(do_not_specialize=["kept", "capacity"])
def _rotate_and_append(
    qkv, queries, keys, values, kept, capacity, step_at, cos_table, sin_table, q_norm, k_norm, eps,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, NORM: tl.constexpr,
):  # fmt: skip
    row, kv_head, step = tl.program_id(0), tl.program_id(1), tl.load(step_at)
    dims = tl.arange(0, BLOCK)
    inside = dims < DIM
    cos = tl.load(cos_table + step * DIM + dims, inside, 0.0).to(tl.float32)
    sin = tl.load(sin_table + step * DIM + dims, inside, 0.0).to(tl.float32)
    qkv += row * KV_HEADS * (GROUP + 2) * DIM
    key = _rotated(qkv + (KV_HEADS * GROUP + kv_head) * DIM, cos, sin, k_norm, eps, DIM, BLOCK, NORM)
    value = tl.load(qkv + (KV_HEADS * (GROUP + 1) + kv_head) * DIM + dims, inside)
    for member in tl.static_range(GROUP):
        head = kv_head * GROUP + member
        query = _rotated(qkv + head * DIM, cos, sin, q_norm, eps, DIM, BLOCK, NORM)
        tl.store(queries + (row * KV_HEADS * GROUP + head) * DIM + dims, query, inside)
    slot = ((row * KV_HEADS + kv_head).to(tl.int64) * capacity + kept + step) * DIM + dims
    tl.store(keys + slot, key, inside)
    tl.store(values + slot, value, inside)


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
    batch, kv_heads, capacity, dim = keys.shape
    group = qkv.shape[1] // (kv_heads * dim) - 2
    queries = qkv.new_empty(batch, kv_heads * group, dim)
    _rotate_and_append[(batch, kv_heads)](
        qkv, queries, keys, values, kept, capacity, step, cos, sin, *(norms or (None, None)), eps,
        kv_heads, group, dim, triton.next_power_of_2(dim), norms is not None, num_warps=1,
    )  # fmt: skip
    return queries
