"""Adding up many short stretches of device time without ever making the host wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class Stopwatch:
    """Unlike `measure.phase`, this keeps no sample per stretch: one prefill has hundreds of them."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._running = False
        self._stretches: list[tuple[Any, Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Time the block on the current stream. A block inside another is not counted twice."""
        if self._running:
            yield
            return
        start, self._running = self._now(), True
        try:
            yield
        finally:
            self._running = False
        self._stretches.append((start, self._now()))

    def take_ms(self) -> float:
        """The time since the last call."""
        stretches, self._stretches = self._stretches, []
        if not self._on_gpu:
            return 1e3 * sum(end - start for start, end in stretches)
        torch.cuda.synchronize()
        return sum(start.elapsed_time(end) for start, end in stretches)

    def include(self, captured: "Stopwatch") -> None:
        """Count the stretches of one that ran in a CUDA graph's capture, as the last replay timed them."""
        self._stretches += captured._stretches

    def discard(self) -> None:
        """Forget the time so far, without waiting for the device."""
        self._stretches = []

    def _now(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        # A graph records only its external events when it is replayed.
        event = torch.cuda.Event(enable_timing=True, external=torch.cuda.is_current_stream_capturing())
        event.record()
        return event
