"""Using a weight that is larger than the whole pool, as a language model's embedding table often is.

A lookup sends only the rows that it needs, and a linear layer takes the weight a slice at a time.
"""

from collections.abc import Callable
from typing import Any

import torch

from tasks.offload.block import window

aten = torch.ops.aten
_SLICES_PER_POOL = 4  # one in use, and the next ones arriving


def compute(func: Any, args: Any, kwargs: dict[str, Any], wrap: Callable[..., Any]) -> torch.Tensor | None:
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
    if not (_too_large(weight) and _fills_block(weight)):
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    return _linear(inputs, _slices(weight, wrap), bias)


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
    rows = torch.embedding(window(pool.current_host(table.block), table), indices.cpu())
    pool.counts["bytes_loaded"] += rows.nbytes
    return pool.link.send(rows)


def _slices(weight: Any, wrap: Callable[..., Any]) -> list[Any]:
    """Offloaded tensors over the weight's own host memory. A write to the weight discards them."""
    pool, block, width = weight.pool, weight.block, weight.shape[1]
    if not block.slices or block.slices[0].shape[1] != width:
        rows = max(1, pool.max_bytes // _SLICES_PER_POOL // (width * weight.itemsize))
        rows = rows // 64 * 64 or rows  # matrix units are fastest on aligned shapes
        block.slices = []
        for part in pool.current_host(block).split(rows * width):
            layout = torch.empty(len(part) // width, width, dtype=weight.dtype, device="meta")
            block.slices.append(wrap(layout, pool, pool.block(part), False))
    return block.slices


def _linear(inputs: torch.Tensor, slices: list[Any], bias: torch.Tensor | None) -> torch.Tensor:
    pool = slices[0].pool
    if pool.link.asynchronous:
        pool.expect(part.block for part in slices)
    shape = (*inputs.shape[:-1], sum(len(part) for part in slices))
    output, start = torch.empty(shape, dtype=inputs.dtype, device=slices[0].device), 0
    for part in slices:
        columns = slice(start, start + len(part))
        output[..., columns] = aten.linear.default(inputs, part, None if bias is None else bias[columns])
        start = columns.stop
    return output
