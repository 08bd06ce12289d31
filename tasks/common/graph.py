"""Replaying a function's kernels as one CUDA graph, so that their time does not depend on Python's."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class HostWaits(RuntimeError):
    """The function reads a result back, or otherwise waits for the GPU, which no graph can replay."""


class Graph:
    """Calling it repeats the kernels of `function`, on the same memory, and returns the same tensor.

    Making it runs `function` once, to load its kernels, and raises `HostWaits` if that run waited for the
    GPU. Graphs that never run at once may share a `pool`. With `empties_cache`, the memory of that run goes
    back to the GPU first, and a later pass outside the graph has to allocate it again.
    """

    def __init__(self, function: Callable[[], Tensor], pool: Any = None, empties_cache: bool = False) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with on_capture_stream():
            _run_without_waiting(function)
            torch.cuda.synchronize()
            if empties_cache:
                torch.cuda.empty_cache()
            self._graph.capture_begin(pool=pool)
            try:
                self._output = function()
            finally:
                self._graph.capture_end()

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._output

    def scratch_bytes(self) -> int:
        """Return the memory that it keeps for its kernels' own use. Torch does not count it as allocated."""
        pool = self._graph.pool()
        own = (one for one in torch.cuda.memory_snapshot() if one["segment_pool_id"] == pool)
        return sum(segment["total_size"] - segment["allocated_size"] for segment in own)


@contextmanager
def on_capture_stream() -> Iterator[None]:
    """Run the block on the stream that graphs are captured on, with no other work before or after it."""
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(_capture_stream()):
            yield
    finally:
        torch.cuda.synchronize()


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # only one, since cuBLAS keeps a workspace for each stream


def _run_without_waiting(function: Callable[[], object]) -> None:
    """A wait would also break the capture, but torch does not always recover from that."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if "called a synchronizing CUDA operation" in str(warning.message):
            raise HostWaits(f"no CUDA graph can hold the wait at {warning.filename}:{warning.lineno}")
