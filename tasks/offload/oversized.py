"""Using a weight that is larger than the whole pool, as a language model's embedding table often is.

A lookup sends only the rows that it needs, and a linear layer takes the weight a slice at a time.
"""

from typing import Any

import torch

from tasks.offload.block import Block
from tasks.offload.windows import seen_from_gpu, window

aten = torch.ops.aten
_SLICES_PER_POOL = 4  # one in use, and the next ones arriving


def compute(func: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
    """The operation's result, or None if it needs the whole weight at once."""
    if func is aten.embedding.default and _too_large(args[0]):
        return _look_up(args[0], args[1])
    if func is aten.linear.default:
        inputs, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
    elif func is aten.mm.default:
        inputs, weight, bias = args[0], args[1].t(), None
    elif func is aten.addmm.default and not kwargs:
        inputs, weight, bias = args[1], args[2].t(), args[0]
    else:
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    parts = slices(weight)
    return _linear(inputs, weight, parts, bias) if parts else None


def slices(weight: Any) -> list[Block]:
    """Blocks over the weight's own host memory, or none if it is not to be used in slices.

    A write to the weight discards them.
    """
    if not (_too_large(weight) and _fills_block(weight)):
        return []
    pool, block, width = weight.pool, weight.block, weight.shape[1]
    if not block.slices or block.slices[0].host.shape[1] != width:
        rows = max(1, pool.max_bytes // _SLICES_PER_POOL // (width * weight.itemsize))
        rows = rows // 64 * 64 or rows  # matrix units are fastest on aligned shapes
        block.slices = [pool.block(part) for part in pool.current_host(block).view(-1, width).split(rows)]
    return block.slices


def _too_large(tensor: Any) -> bool:
    return hasattr(tensor, "block") and tensor.block.nbytes > tensor.pool.max_bytes


def _fills_block(weight: Any) -> bool:
    """Whether its rows are the block's memory from end to end, and each one fits the pool."""
    host = weight.block.host
    whole = weight.is_contiguous() and weight.dtype == host.dtype and weight.numel() == host.numel()
    plain = weight.dim() == 2 and not weight.is_conj() and not weight.is_neg()
    return whole and plain and host.nbytes // len(weight) <= weight.pool.max_bytes


def _look_up(table: Any, indices: torch.Tensor) -> torch.Tensor:
    pool = table.pool
    pool.counts["bytes_loaded"] += indices.numel() * table.shape[1:].numel() * table.itemsize
    if pool.link.is_for_graph:  # which cannot stop for the host to pick the rows
        return aten.embedding.default(window(seen_from_gpu(table.block.host, table.device), table), indices)
    rows = pool.link.streams.host_empty([indices.numel(), *table.shape[1:]], table.dtype)
    torch.index_select(window(pool.current_host(table.block), table), 0, indices.cpu().flatten(), out=rows)
    return pool.link.send(rows.view(*indices.shape, *table.shape[1:]))


def _linear(inputs: torch.Tensor, weight: Any, parts: list[Block], bias: torch.Tensor | None) -> torch.Tensor:
    pool = weight.pool
    # An offloaded operand is copied first: loading it later could push out the slice in use.
    inputs = inputs.clone() if hasattr(inputs, "block") else inputs
    bias = bias.clone() if bias is not None and hasattr(bias, "block") else bias
    if pool.link.asynchronous:
        pool.expect(parts)
    output = torch.empty((*inputs.shape[:-1], len(weight)), dtype=inputs.dtype, device=weight.device)
    rows = len(parts[0].host)
    biases = [None] * len(parts) if bias is None else bias.split(rows)
    for part, columns, part_bias in zip(parts, output.split(rows, -1), biases, strict=True):
        try:
            pool.acquire([part])
            columns.copy_(aten.linear.default(inputs, part.gpu, part_bias))
        finally:
            pool.release()
    return output
