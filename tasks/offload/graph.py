"""`GraphedPass`: a forward pass of one shape as a CUDA graph, with the copies of its offloaded weights."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tasks.common.graph import Graph, on_capture_stream
from tasks.offload.pool import Pool
from tasks.offload.tensor import OffloadedTensor


class GraphedPass:
    """Calling it computes `model(*inputs)` for what those tensors then hold, and overwrites its last result.

    The model may be offloaded or not. Making it runs a few passes, and raises `HostWaits` if they wait for
    the GPU. If other code has used one of the model's pools since the last call, it captures the pass anew.
    """

    def __init__(self, model: nn.Module, *inputs: Tensor) -> None:
        if not inputs or not all(isinstance(one, Tensor) and one.is_cuda for one in inputs):
            raise ValueError("a GraphedPass needs the model's inputs, as tensors on a GPU")
        self._model, self._inputs = model, inputs
        self._graph: Graph | None = self._capture()

    def __call__(self) -> Any:
        with self._locked():
            if self._graph is None or self._changes != self._count_changes():
                self._graph = None  # frees its memory for the next
                self._graph = self._capture()
            for pool, counts in self._counts.items():
                pool.count_again(counts)
            return self._graph()

    def scratch_bytes(self) -> int:
        """Return the GPU memory that it holds for weights in transit and for activations."""
        return self._graph.scratch_bytes() if self._graph else 0

    @torch.inference_mode()
    def _capture(self) -> Graph:
        tensors = list(chain(self._model.parameters(), self._model.buffers()))
        offloaded = [one for one in tensors if isinstance(one, OffloadedTensor)]
        self._pools = sorted({one.pool for one in offloaded}, key=id)
        # The graph has their addresses, so their memory must outlive it.
        self._held = [one.block if isinstance(one, OffloadedTensor) else one.detach() for one in tensors]
        with self._locked():
            small = self._rehearse(offloaded)
            for pool in small:
                pool.clear()
            graph = Graph(lambda: self._pass(small), empties_cache=True)
            self._changes = self._count_changes()
        return graph

    def _rehearse(self, offloaded: list[OffloadedTensor]) -> list[Pool]:
        """Run two passes, and return the pools that were too small to keep their weights for the second."""
        for _ in range(2):
            for tensor in offloaded:
                tensor.pool.current_host(tensor.block)
            with on_capture_stream(), self._counting():
                self._model(*self._inputs)
        is_dirty = any(tensor.block.dirty for tensor in offloaded)
        if is_dirty or any(counts["write_backs"] for counts in self._counts.values()):
            raise ValueError("a GraphedPass cannot hold a pass that changes its offloaded weights")
        return [pool for pool, counts in self._counts.items() if counts["loads"]]

    def _pass(self, small: list[Pool]) -> Any:
        """Leave the small pools empty, as the next replay expects them. That also ends every copy."""
        with self._counting():
            try:
                for pool in self._pools:
                    pool.link.is_for_graph = True
                return self._model(*self._inputs)
            finally:
                for pool in self._pools:
                    pool.link.is_for_graph = False
                for pool in small:
                    pool.clear()

    @contextmanager
    def _counting(self) -> Iterator[None]:
        """Keep what the block adds to each pool's statistics in `_counts`, and not in the pool."""
        before = {pool: pool.counts for pool in self._pools}
        self._counts: dict[Pool, Counter[str]] = {pool: Counter() for pool in self._pools}
        for pool, counts in self._counts.items():
            pool.counts = counts
        try:
            yield
        finally:
            for pool in self._pools:
                pool.counts = before[pool]

    def _count_changes(self) -> int:
        return sum(pool.changes + pool.replacements for pool in self._pools)

    def _locked(self) -> ExitStack:
        locks = ExitStack()
        for pool in self._pools:
            locks.enter_context(pool.lock)
        return locks
