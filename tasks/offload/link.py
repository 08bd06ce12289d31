"""Copying blocks between host and GPU, in an order that is safe on any stream.

GPU memory is allocated on the stream that computes, not on the one that copies. Torch can then reuse it
the moment that it is freed, so the pool's limit holds for the allocator too. In return, each load waits
for the work queued before it, which may still be using that memory.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from tasks.offload.block import Block
from tasks.offload.streams import Streams

_MOST_PENDING = 256


class Stopwatch:
    """Adds up the time between pairs of events, and waits for the GPU only when it is read."""

    def __init__(self) -> None:
        self._ms = 0.0
        self._pending: deque[tuple[Any, Any]] = deque()

    def add(self, start: Any, end: Any) -> None:
        self._pending.append((start, end))
        if len(self._pending) > _MOST_PENDING:  # many at once cost less than one after each copy
            while self._pending and self._pending[0][1].query():
                self._collect()

    def total_ms(self) -> float:
        while self._pending:
            self._pending[0][1].synchronize()
            self._collect()
        return self._ms

    def _collect(self) -> None:
        start, end = self._pending.popleft()
        self._ms += start.elapsed_time(end)


class Link:
    def __init__(self, streams: Streams, asynchronous: bool) -> None:
        self.streams, self.asynchronous = streams, asynchronous
        self.loading, self.storing = Stopwatch(), Stopwatch()
        self.is_for_graph = False  # then Python may neither wait for a copy nor read its time
        self._side: Any = streams.new() if asynchronous else None

    def load(self, blocks: Sequence[Block]) -> None:
        streams, compute = self.streams, self.streams.current()
        buffers = [block.allocate(streams.device) for block in blocks]
        copier = compute
        if self.asynchronous:
            copier = self._side
            streams.follow(copier, compute)
        for block in blocks:
            if block.leaving is not None:
                copier.wait_event(block.leaving)
        with streams.on(copier):
            start = end = streams.mark(copier, timed=True)
            for block, buffer in zip(blocks, buffers, strict=True):
                buffer.copy_(block.host, non_blocking=self.asynchronous or self.is_for_graph)
                end = streams.mark(copier, timed=True)
                block.gpu, block.stream, block.arriving = buffer, compute, end
        if not self.is_for_graph:
            self.loading.add(start, end)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a pinned tensor that belongs to no block. Torch keeps its memory until that has ended."""
        stream = self.streams.current()
        start = self.streams.mark(stream, timed=True)
        sent = tensor.to(self.streams.device, non_blocking=self.asynchronous)
        self.loading.add(start, self.streams.mark(stream, timed=True))
        return sent

    def claim(self, blocks: Sequence[Block]) -> None:
        """Make the blocks safe to use on the current stream."""
        current = self.streams.current()
        for block in blocks:
            block.finish_arriving()
            if block.stream is not current and block.gpu is not None:
                self.streams.follow(current, block.stream)
                block.gpu.record_stream(current)
                block.stream = current

    def store(self, block: Block) -> None:
        """Write a block back, on the stream that changed it, so that its GPU memory can be freed at once."""
        assert block.gpu is not None
        with self.streams.on(block.stream):
            start = self.streams.mark(block.stream, timed=True)
            block.host.copy_(block.gpu, non_blocking=self.asynchronous)
            block.leaving = self.streams.mark(block.stream, timed=True)
        self.storing.add(start, block.leaving)
        block.dirty = False
