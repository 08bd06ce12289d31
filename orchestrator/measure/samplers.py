"""The ways to time one call: from the caller's side, or by the GPU's own work."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import median
from time import perf_counter, sleep

from orchestrator.measure import clocks, cupti, pending
from orchestrator.measure.calls import Calls
from orchestrator.measure.cuda import Driver
from orchestrator.measure.recorder import recorder

LEFT_RUNNING_S = 50e-6  # waiting for an idle GPU takes less
# How long work from another thread is waited for after a call: well over what it takes to read a result.
CALL_GRACE_S, KERNEL_GRACE_S = 0.0005, 0.002
LONGEST_PROBED_MS = 50.0
SHORTEST_WORK_MS = 0.0005  # any kernel takes longer
SHORT_CALL_MS = 0.05  # a launch and the wait for its result take about half of this


class Sampler(ABC):
    method: str  # kept with the samples
    before_call: Callable[[], None] | None = None  # runs when all is set, just before the clock starts

    @abstractmethod
    def __call__(self) -> float:
        """Call the function once, and return its time in milliseconds."""

    @abstractmethod
    def close(self) -> None:
        """Give back what the sampler holds."""

    def now(self) -> float:
        """Return the seconds by which the warm-up and the sampling are limited."""
        return perf_counter()

    def record(self, name: str, values: list[float]) -> None:
        """Keep the latest samples."""
        recorder.add(name, self.method, *values)

    def probe(self) -> bool:
        """If the launch may dominate, make one call to learn the GPU's part. Return whether it did."""
        return False

    def is_mostly_launch(self, call_ms: float) -> bool:
        """Return whether the GPU works for less than half of a call that was timed at `call_ms`."""
        return False


class CallSampler(Sampler):
    """Times a call from its start until its work is done, on an idle device. The launch counts."""

    def __init__(self, calls: Calls, flush_l2: bool, driver: Driver | None) -> None:
        self._calls, self._flush_l2, self._driver = calls, flush_l2, driver
        self._finder = pending.Finder()
        # An event is of one stream, and would miss short work on another.
        self._clock = clocks.HostClock() if calls.has_inputs else clocks.current()
        self.method = self._clock.name
        self._host_ms: list[float] = []  # how long each call took to return
        self._last_ms = 0.0
        self._returns_work = False
        self._gpu_ms: float | None = None  # what `probe` found

    def __call__(self) -> float:
        clock, call = self._clock, self._calls.next()
        clock.synchronize()
        if self._flush_l2:
            clock.flush_cache()
        if self.before_call:
            self.before_call()
        began = perf_counter()
        start = clock.mark()
        result = call()
        end = clock.mark_done()
        returned = perf_counter()
        # Searching a large result takes time, so the end is marked first, and again only if work is found.
        work = self._finder.find(result)
        if work:
            self._calls.finish(work)
            end = clock.mark_done()
        if clock.name != "host" and self._left_work_running(end):
            end = clock.mark()
        late_ms = self._calls.late_ms(self._wait_for_late_work)
        self._calls.ended(result)
        self._returns_work = bool(work)
        self._host_ms.append(1e3 * (returned - began))
        self._last_ms = clock.between(start, end) + late_ms
        return self._last_ms

    def _wait_for_late_work(self) -> float:
        began = ended = perf_counter()
        while perf_counter() - began < CALL_GRACE_S:
            if self._left_work_running(None):
                ended = perf_counter()
        return 1e3 * (ended - began)

    def _left_work_running(self, end: object) -> bool:
        """Wait for all streams and GPUs, and return whether any was still busy after the event `end`.

        An event after that wait would include the wait's own latency, so it is used only in that case.
        """
        self._clock.wait(end)
        waiting = perf_counter()
        self._clock.synchronize()
        return perf_counter() - waiting > LEFT_RUNNING_S

    def probe(self) -> bool:
        driver = self._driver
        if not driver or not driver.has_current_context() or not self._host_ms or self._returns_work:
            return False
        if self._host_ms[-1] < self._last_ms / 2 or self._last_ms > LONGEST_PROBED_MS:
            return False
        stream, hold_s = current_stream(), 0.002 + 3 * self._last_ms / 1e3
        call = self._calls.next()
        self._clock.synchronize()
        empty_ms = driver.time_queued(lambda: None, stream, 0.002)
        if self._flush_l2:
            self._clock.flush_cache()
        queued_ms = driver.time_queued(call, stream, hold_s)
        if empty_ms is not None and queued_ms is not None:
            self._gpu_ms = queued_ms - empty_ms
        return True

    def is_mostly_launch(self, call_ms: float) -> bool:
        """Without a probe, only very short calls can be told.

        There is none with a `warmup` under 3, or if the function waits for the GPU itself.
        """
        if not self._driver:
            return False
        if self._gpu_ms is not None:
            return SHORTEST_WORK_MS < self._gpu_ms < call_ms / 2
        if self._returns_work:  # JAX's launch goes on after the call has returned
            return call_ms < 2 * SHORT_CALL_MS
        return call_ms < SHORT_CALL_MS and median(self._host_ms) > call_ms / 2

    def close(self) -> None:
        self._clock.close()


class KernelSampler(Sampler):
    """Times the kernels and copies that a call causes, on any stream, by CUPTI. The launch does not count."""

    method = "cupti"

    def __init__(self, calls: Calls, flush_l2: bool, driver: Driver) -> None:
        self._calls, self._flush_l2, self._driver = calls, flush_l2, driver
        self._finder = pending.Finder()
        self._tracer = cupti.tracer()
        driver.synchronize_all()
        self._tracer.start(driver)

    def __call__(self) -> float:
        call = self._calls.next()
        if self._flush_l2:
            self._driver.flush_l2()
        if self._flush_l2 or self._calls.has_inputs:
            self._work_so_far()
        if self.before_call:
            self.before_call()
        result = call()
        self._calls.finish(self._finder.find(result))
        ms = cupti.busy_ms(self._work_so_far()) + self._calls.late_ms(self._wait_for_late_work)
        self._calls.ended(result)
        return ms

    def _wait_for_late_work(self) -> float:
        sleep(KERNEL_GRACE_S)
        return cupti.busy_ms(self._work_so_far())

    def _work_so_far(self) -> list[tuple[int, int]]:
        self._driver.synchronize_all()
        return self._tracer.take()

    def close(self) -> None:
        self._driver.synchronize_all()
        self._tracer.stop()
        self._driver.free()


def current_stream() -> int:
    """Return the handle of torch's or CuPy's current stream, or else that of CUDA's default stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.current_stream().cuda_stream
    return cupy.cuda.get_current_stream().ptr if cupy else 0
