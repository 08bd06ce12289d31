"""The operations of `torch_ops`, as one Triton kernel each.

Lengths are never compile-time constants, so one compilation per model serves a whole sweep.
"""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from tasks.kv.engines.cache import CacheLayer, Rotations
from tasks.kv.engines.triton_attention import attend
from tasks.kv.engines.triton_causal import attend_causally
from tasks.kv.engines.triton_fp8 import scaled, to_fp8
from tasks.kv.engines.triton_launch import launch_options, paging, slots_of, wait_for_inputs

__all__ = [
    "add_norm",
    "attend",
    "attend_causally",
    "gated_product",
    "rotate_and_append",
    "rotate_prompts",
    "to_fp8",
]

_PRODUCT_TILE, _PRODUCT_STEP = 128, 64
_TILE = 16  # tokens of a prompt that one program rotates


@triton.jit
def _add_norm(
    residual, x, weight, out, eps,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ADD: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    gain = tl.load(weight + columns, inside, 0.0).to(tl.float32)
    wait_for_inputs(EARLY)
    total = tl.load(residual + at, inside, 0.0)
    if ADD:
        total = (total.to(tl.float32) + tl.load(x + at, inside, 0.0).to(tl.float32)).to(total.dtype)
        tl.store(residual + at, total, inside)
    wide = total.to(tl.float32)
    tl.store(out + at, wide * tl.rsqrt(tl.sum(wide * wide) / WIDTH + eps) * gain, inside)


def add_norm(residual: Tensor, x: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    rows, width = residual.shape[:-1].numel(), residual.shape[-1]
    out, block = torch.empty_like(residual), triton.next_power_of_2(width)
    options = launch_options(out.device)
    _add_norm[(rows,)](residual, x, weight, out, eps, width, block, x is not None, num_warps=8, **options)
    return out


@triton.jit
def _gate(gate_up, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    wait_for_inputs(EARLY)
    gates = tl.load(gate_up + row * 2 * WIDTH + columns, inside, 0.0).to(tl.float32)
    ups = tl.load(gate_up + row * 2 * WIDTH + WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gates * tl.sigmoid(gates) * ups, inside)


@triton.jit(do_not_specialize=["rows"])
def _gated_product(
    x, matrix, out, rows,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    row, columns = tl.arange(0, TILE)[:, None], tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    gates, ups = tl.zeros((TILE, TILE), tl.float32), tl.zeros((TILE, TILE), tl.float32)
    wait_for_inputs(EARLY)
    for start in range(0, DEPTH, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(x + row * DEPTH + inner[None, :], row < rows, 0.0)
        at = matrix + inner[:, None] * 2 * WIDTH + columns
        gates, ups = tl.dot(left, tl.load(at), gates), tl.dot(left, tl.load(at + WIDTH), ups)
    tl.store(out + row * WIDTH + columns, gates * tl.sigmoid(gates) * ups, row < rows)


def gated_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows, (width, depth) = x.shape[:-1].numel(), (len(weight) // 2, weight.shape[1])
    out, options = x.new_empty(*x.shape[:-1], width), launch_options(x.device)
    if bias is None and _beats_cublas(rows, weight):
        _gated_product[(width // _PRODUCT_TILE,)](
            x, weight, out, rows, depth, width, _PRODUCT_TILE, _PRODUCT_STEP,
            num_warps=8, num_stages=4, **options,
        )  # fmt: skip
    else:
        _gate[(rows, triton.cdiv(width, 1024))](F.linear(x, weight, bias), out, width, 1024, **options)
    return out


def _beats_cublas(rows: int, weight: Tensor) -> bool:
    """One kernel does on Hopper, if the rows fill over half of a tile and the tiles over half of the GPU."""
    if not _PRODUCT_TILE // 2 < rows <= _PRODUCT_TILE or not weight.is_cuda or weight.itemsize != 2:
        return False
    gpu, (tiles, rest) = (
        torch.cuda.get_device_properties(weight.device),
        divmod(len(weight), 2 * _PRODUCT_TILE),
    )
    is_tiled = weight.T.is_contiguous() and not rest and not weight.shape[1] % _PRODUCT_STEP
    return is_tiled and gpu.major == 9 and tiles <= gpu.multi_processor_count < 2 * tiles


@triton.jit
def _rotated(head, cos, sin, norm, eps, DIM: tl.constexpr, BLOCK: tl.constexpr, NORM: tl.constexpr):
    dims = tl.arange(0, BLOCK)
    inside, partners = dims < DIM, (dims + DIM // 2) % DIM
    x = tl.load(head + dims, inside, 0.0).to(tl.float32)
    partner = tl.load(head + partners, inside, 0.0).to(tl.float32)
    if NORM:
        scale = tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) / DIM + eps)
        x *= scale * tl.load(norm + dims, inside, 0.0).to(tl.float32)
        partner *= scale * tl.load(norm + partners, inside, 0.0).to(tl.float32)
    return x * cos + tl.where(dims < DIM // 2, -partner, partner) * sin


@triton.jit
def _split(
    qkv, queries, cos_table, sin_table, q_norm, k_norm, row, position, kv_head, eps,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, NORM: tl.constexpr,
):  # fmt: skip
    """Store the queries that share a key, and return the key and value. `row` is one, or a column of them."""
    dims = tl.arange(0, BLOCK)
    inside = dims < DIM
    cos = tl.load(cos_table + position * DIM + dims, inside, 0.0).to(tl.float32)
    sin = tl.load(sin_table + position * DIM + dims, inside, 0.0).to(tl.float32)
    qkv += row * KV_HEADS * (GROUP + 2) * DIM
    key = _rotated(qkv + (KV_HEADS * GROUP + kv_head) * DIM, cos, sin, k_norm, eps, DIM, BLOCK, NORM)
    value = tl.load(qkv + (KV_HEADS * (GROUP + 1) + kv_head) * DIM + dims, inside)
    for member in tl.static_range(GROUP):
        head = kv_head * GROUP + member
        query = _rotated(qkv + head * DIM, cos, sin, q_norm, eps, DIM, BLOCK, NORM)
        tl.store(queries + (row * KV_HEADS * GROUP + head) * DIM + dims, query, inside)
    return key, value


@triton.jit(do_not_specialize=["lengths", "pages", "scales", "positions", "width"])
def _rotate_and_append(
    qkv, queries, keys, values, lengths, pages, scales, cos_table, sin_table, positions, q_norm, k_norm,
    width, eps,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr,
    NORM: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    row, kv_head = tl.program_id(0), tl.program_id(1)
    dims = tl.arange(0, BLOCK)
    inside = dims < DIM
    wait_for_inputs(EARLY)
    position, length = tl.load(positions + row), tl.load(lengths + row)
    at = slots_of(length, True, row, kv_head, pages, width, KV_HEADS, PAGE) * DIM + dims
    key, value = _split(
        qkv, queries, cos_table, sin_table, q_norm, k_norm, row, position, kv_head, eps,
        KV_HEADS, GROUP, DIM, BLOCK, NORM,
    )  # fmt: skip
    if scales is not None:
        scales += 2 * (row * KV_HEADS + kv_head)
        key, value = scaled(key, tl.load(scales)), scaled(value, tl.load(scales + 1))
    tl.store(keys + at, key, inside)
    tl.store(values + at, value, inside)


def rotate_and_append(
    qkv: Tensor, cache: CacheLayer, rotations: Rotations, norms: tuple[Tensor, Tensor] | None, eps: float
) -> Tensor:
    batch, (_, kv_heads, _, dim) = len(qkv), cache.keys.shape
    group = qkv.shape[1] // (kv_heads * dim) - 2
    width, page = paging(cache)
    queries = qkv.new_empty(batch, kv_heads * group, dim)
    _rotate_and_append[(batch, kv_heads)](
        qkv, queries, *cache, *rotations, *(norms or (None, None)), width, eps,
        kv_heads, group, dim, triton.next_power_of_2(dim), page, norms is not None,
        num_warps=1, **launch_options(qkv.device),
    )  # fmt: skip
    return queries


@triton.jit(do_not_specialize=["tokens"])
def _rotate_prompts(
    qkv, queries, keys, values, cos_table, sin_table, q_norm, k_norm, tokens, eps,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
    NORM: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    prompt, kv_head, dims = tl.program_id(2).to(tl.int64), tl.program_id(1), tl.arange(0, BLOCK)
    # The last tile does the last token several times.
    position = tl.minimum(tl.program_id(0) * TILE + tl.arange(0, TILE), tokens - 1)[:, None]
    row = prompt * tokens + position
    wait_for_inputs(EARLY)
    key, value = _split(
        qkv, queries, cos_table, sin_table, q_norm, k_norm, row, position, kv_head, eps,
        KV_HEADS, GROUP, DIM, BLOCK, NORM,
    )  # fmt: skip
    at = ((prompt * KV_HEADS + kv_head) * tokens + position) * DIM + dims
    tl.store(keys + at, key, dims < DIM)
    tl.store(values + at, value, dims < DIM)


def rotate_prompts(
    qkv: Tensor, cos: Tensor, sin: Tensor, kv_heads: int, norms: tuple[Tensor, Tensor] | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    (rows, tokens, width), dim = qkv.shape, cos.shape[-1]
    group = width // (kv_heads * dim) - 2
    # Attention's result takes the queries' layout, and this one is what the next product reads.
    queries = qkv.new_empty(rows, tokens, kv_heads * group, dim)
    keys, values = (qkv.new_empty(rows, kv_heads, tokens, dim) for _ in range(2))
    _rotate_prompts[(triton.cdiv(tokens, _TILE), kv_heads, rows)](
        qkv, queries, keys, values, cos.contiguous(), sin.contiguous(), *(norms or (None, None)), tokens, eps,
        kv_heads, group, dim, triton.next_power_of_2(dim), _TILE, norms is not None,
        **launch_options(qkv.device),
    )  # fmt: skip
    return queries.transpose(1, 2), keys, values
