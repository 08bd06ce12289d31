"""One clock per kind of device. A framework is used only if the task has already imported it."""

import ctypes
import sys
from time import perf_counter_ns  # by name, so that a task cannot replace it
from typing import Any

from orchestrator.measure import cuda, team
from orchestrator.measure.recorder import recorder

# Larger than the last-level cache of any GPU, and than one core's share of a CPU's.
FLUSH_BYTES = 256 * 2**20


def device() -> str:
    """ "cuda" if this trial was given a GPU, else "cpu". Outside a sweep: whatever torch finds."""
    if recorder.device:
        return recorder.device
    torch = sys.modules.get("torch")
    return "cuda" if torch and torch.cuda.is_available() else "cpu"


class HostClock:
    """Wall time. It still waits for the GPU, so that CuPy or JAX work is not cut short."""

    name = "host"

    def __init__(self) -> None:
        self._driver = cuda.driver() if recorder.device != "cpu" else None
        self._has_several = bool(self._driver and len(self._driver.devices_in_use()) > 1)
        self._buffer: Any = None

    def mark(self) -> Any:
        return perf_counter_ns()

    def mark_done(self) -> Any:
        """Mark the moment at which the work that has been launched is done."""
        self.synchronize()
        return self.mark()

    def wait(self, mark: Any) -> None:
        """Block until the device has reached `mark`."""

    def between(self, start: Any, end: Any) -> float:
        return (end - start) / 1e6

    def synchronize(self) -> None:
        if self._driver and self._has_several:
            self._driver.synchronize_all()
        elif self._driver:
            self._driver.synchronize()

    def flush_cache(self) -> None:
        if self._driver and self._driver.devices_in_use():
            self._driver.flush_l2()
            return
        self._buffer = self._buffer or ctypes.create_string_buffer(FLUSH_BYTES)
        # Read it too: a memset this large may bypass the cache.
        ctypes.memset(self._buffer, 1, FLUSH_BYTES - 1)
        ctypes.CDLL(None).strlen(self._buffer)

    def close(self) -> None:
        """Free the memory that `flush_cache` took."""
        self._buffer = None
        if self._driver:
            self._driver.free()


class EventClock(HostClock):
    """CUDA events on the current stream."""

    name = "cuda_event"

    def __init__(self, framework: Any, api: Any) -> None:
        self._framework, self._api, self._buffer = framework, api, None
        self._driver = None

    def mark(self) -> Any:
        event = self._api.Event(enable_timing=True)
        event.record()
        return event

    def mark_done(self) -> Any:
        return self.mark()

    def wait(self, mark: Any) -> None:
        mark.synchronize()

    def between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end))


class TorchClock(EventClock):
    def synchronize(self) -> None:
        for index in team.own_gpus(self._api.device_count()):
            self._api.synchronize(index)

    def flush_cache(self) -> None:
        if self._buffer is None:
            size = 2 * self._api.get_device_properties(self._api.current_device()).L2_cache_size
            self._buffer = self._framework.empty(size, dtype=self._framework.uint8, device="cuda")
        self._buffer.zero_()


class PaddleClock(EventClock):
    def synchronize(self) -> None:
        for index in team.own_gpus(self._api.cuda.device_count()):
            self._api.synchronize(f"gpu:{index}")

    def flush_cache(self) -> None:
        self._framework.zeros([FLUSH_BYTES], dtype="uint8")


def current() -> HostClock:
    """The clock for the device that this process has used so far."""
    torch, paddle = sys.modules.get("torch"), sys.modules.get("paddle")
    if torch and torch.cuda.is_initialized():
        return TorchClock(torch, torch.cuda)
    if paddle and paddle.get_device().startswith("gpu"):
        return PaddleClock(paddle, paddle.device)
    return HostClock()
