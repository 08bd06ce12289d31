"""Attention for one new token per sequence, reading each filled slot of the cache exactly once.

The length comes from device memory, so one captured launch serves every step. When the batch alone would
leave the GPU idle, several programs share a sequence and a second kernel joins their results.
"""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_TOKENS, WARPS, STAGES = 64, 4, 3
PROGRAMS_PER_PROCESSOR = 2
_MAX_SPLITS = 32


@triton.jit(do_not_specialize=["kept", "capacity"])
def _attend(
    queries, keys, values, out, log_sums, kept, capacity, step_at, scale,
    GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr,
    BLOCK: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    sequence, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    rows, dims, slots = tl.arange(0, ROWS), tl.arange(0, BLOCK_DIM), tl.arange(0, BLOCK)
    heads = sequence * GROUP + rows
    real = (rows < GROUP)[:, None] & (dims < DIM)[None, :]
    query = tl.load(queries + heads[:, None] * DIM + dims[None, :], real, 0.0)
    length = kept + tl.load(step_at) + 1
    share = tl.cdiv(tl.cdiv(length, splits), BLOCK) * BLOCK
    stop = tl.minimum(length, (split + 1) * share)
    keys += sequence.to(tl.int64) * capacity * DIM
    values += sequence.to(tl.int64) * capacity * DIM

    # A finite floor, not -inf, so that a split with no tokens yields weight 0 instead of NaN.
    peak = tl.full([ROWS], -1e30, tl.float32)
    mass = tl.zeros([ROWS], tl.float32)
    total = tl.zeros([ROWS, BLOCK_DIM], tl.float32)
    for start in range(split * share, stop, BLOCK):
        filled = start + slots < stop
        at, inside = (start + slots)[:, None] * DIM + dims[None, :], filled[:, None] & (dims < DIM)[None, :]
        key, value = tl.load(keys + at, inside, 0.0), tl.load(values + at, inside, 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where(filled[None, :], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(value.dtype), value, total * decay[:, None], input_precision="ieee")
        peak = new_peak
    mass = tl.maximum(mass, 1e-30)
    tl.store(out + (heads * splits + split)[:, None] * DIM + dims[None, :], total / mass[:, None], real)
    if SPLIT:
        tl.store(log_sums + heads * splits + split, peak + tl.log(mass), rows < GROUP)


@triton.jit(do_not_specialize=["splits"])
def _join(partial, log_sums, out, splits, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr, MOST: tl.constexpr):
    head, parts, dims = tl.program_id(0), tl.arange(0, MOST), tl.arange(0, BLOCK_DIM)
    at = head * splits + parts
    logs = tl.load(log_sums + at, parts < splits, -1e30)
    inside = (parts < splits)[:, None] & (dims < DIM)[None, :]
    outputs = tl.load(partial + at[:, None] * DIM + dims[None, :], inside, 0.0)
    weights = tl.exp(logs - tl.max(logs))
    tl.store(out + head * DIM + dims, tl.sum(outputs * weights[:, None], 0) / tl.sum(weights), dims < DIM)


@functools.cache
def _processors(device: torch.device) -> int:
    # Triton's interpreter runs on the CPU; any count that makes it split will do there.
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 8


def attend(queries: Tensor, keys: Tensor, values: Tensor, kept: int, step: Tensor, scale: float) -> Tensor:
    batch, kv_heads, capacity, dim = keys.shape
    heads, sequences = queries.shape[1], batch * kv_heads
    group, block_dim = heads // kv_heads, max(16, triton.next_power_of_2(dim))
    # Wide rows take shorter blocks, to stay within shared memory.
    block = max(16, min(BLOCK_TOKENS, BLOCK_TOKENS * 256 // (block_dim * keys.element_size())))
    wanted = PROGRAMS_PER_PROCESSOR * _processors(keys.device) // sequences
    splits = max(1, min(wanted, triton.cdiv(capacity, block), _MAX_SPLITS))
    out = partial = queries.new_empty(batch, heads * dim)
    log_sums = None
    if splits > 1:
        partial = queries.new_empty(batch * heads, splits, dim, dtype=torch.float32)
        log_sums = queries.new_empty(batch * heads, splits, dtype=torch.float32)
    _attend[(sequences, splits)](
        queries, keys, values, partial, log_sums, kept, capacity, step, scale,
        group, max(16, triton.next_power_of_2(group)), dim, block_dim, block, splits > 1,
        num_warps=WARPS, num_stages=STAGES,
    )  # fmt: skip
    if splits > 1:
        _join[(batch * heads,)](partial, log_sums, out, splits, dim, block_dim, _MAX_SPLITS)
    return out
