"""Replaying a decode step as one CUDA graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Graph:
    """Calling it repeats the kernels of `function`, on the same memory, and returns the same tensor.

    Making it runs `function` once, to load its kernels. Graphs that never run at once may share a `pool`.
    """

    def __init__(self, function: Callable[[], Tensor], pool: Any = None) -> None:
        # Not `torch.cuda.graph`: it empties the allocator's cache, which the next timed pass would refill.
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            function()
            torch.cuda.synchronize()
            self._graph.capture_begin(pool=pool)
            try:
                self._output = function()
            finally:
                self._graph.capture_end()

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._output


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
