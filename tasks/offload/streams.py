"""Streams, events and pinned memory. A CPU has none, and runs the same code with each step done at once."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

import torch


class HostEvent:
    def __init__(self) -> None:
        self._at = perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """It has already happened."""

    def elapsed_time(self, end: "HostEvent") -> float:
        return 1e3 * (end._at - self._at)


class HostStream:
    def wait_event(self, event: HostEvent) -> None:
        """It has already happened."""

    def wait_stream(self, stream: "HostStream") -> None:
        """It has nothing queued."""

    def synchronize(self) -> None:
        """Nothing is queued."""


class Streams:
    def __init__(self, device: torch.device | str | int | None) -> None:
        self.device = _resolve(device)
        self.cuda = self.device.type == "cuda"
        self._only = HostStream()

    def current(self) -> Any:
        return torch.cuda.current_stream(self.device.index) if self.cuda else self._only

    def new(self) -> Any:
        return torch.cuda.Stream(self.device) if self.cuda else self._only

    def on(self, stream: Any) -> AbstractContextManager[Any]:
        return torch.cuda.stream(stream) if self.cuda else nullcontext()

    def mark(self, stream: Any, timed: bool = False) -> Any:
        """An event that fires once `stream` has done all that is queued on it now."""
        if not self.cuda:
            return HostEvent()
        event = torch.cuda.Event(enable_timing=timed)
        event.record(stream)
        return event

    def host_empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self.cuda)


def _resolve(given: torch.device | str | int | None) -> torch.device:
    if given is None:
        given = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"offloading computes on 'cuda' or 'cpu', not on {given!r}")
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no device {device}: torch finds {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
