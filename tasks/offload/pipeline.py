"""A matrix product from host memory to host memory, a chunk of rows at a time."""

from typing import Any

import torch

from tasks.offload.streams import Streams

DEPTH = 2  # buffers on each side: one is being copied while the other is computed with


def multiply(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor) -> None:
    if bias is None:
        torch.mm(rows, weight, out=out)
    else:
        torch.addmm(bias, rows, weight, out=out)


def buffer_rows(length: int, chunk_size: int, asynchronous: bool) -> list[int]:
    """The height of each pair of GPU buffers."""
    starts = range(0, length, chunk_size)[: DEPTH if asynchronous else 1]
    return [min(chunk_size, length - start) for start in starts]


def stream(
    source: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    target: torch.Tensor,
    chunk_size: int,
    asynchronous: bool,
) -> None:
    """Fill `target` with `source @ weight + bias`. It is complete when this returns."""
    streams = Streams(weight.device)
    heights = buffer_rows(len(source), chunk_size, asynchronous)
    buffers = [(weight.new_empty(n, source.shape[1]), weight.new_empty(n, target.shape[1])) for n in heights]
    chunks = zip(source.split(chunk_size), target.split(chunk_size), strict=True) if heights else ()
    if not asynchronous:
        for rows, results in chunks:
            inputs, outputs = (buffer[: len(rows)] for buffer in buffers[0])
            multiply(inputs.copy_(rows), weight, bias, outputs)
            results.copy_(outputs)
        return

    # The product stays on the current stream, since cuBLAS keeps a workspace for each stream that it meets.
    inbound, compute, outbound = streams.new(), streams.current(), streams.new()
    # At first the buffers' memory may still be in use by earlier work.
    computed: list[Any] = [streams.mark(compute)] * len(buffers)
    drained = list(computed)
    try:
        for index, (rows, results) in enumerate(chunks):
            slot = index % len(buffers)
            inputs, outputs = buffers[slot]
            if len(rows) < len(inputs):
                inputs, outputs = inputs[: len(rows)], outputs[: len(rows)]
            inbound.wait_event(computed[slot])
            with streams.on(inbound):
                inputs.copy_(rows, non_blocking=True)
            compute.wait_event(streams.mark(inbound))
            compute.wait_event(drained[slot])
            multiply(inputs, weight, bias, outputs)
            computed[slot] = streams.mark(compute)
            outbound.wait_event(computed[slot])
            with streams.on(outbound):
                results.copy_(outputs, non_blocking=True)
            drained[slot] = streams.mark(outbound)
    except BaseException:
        inbound.synchronize()  # no copy may outlive the buffers
        raise
    finally:
        outbound.synchronize()
