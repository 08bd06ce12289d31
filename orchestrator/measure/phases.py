"""Measuring a stretch of code that runs once, such as a prefill: its time and its energy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from orchestrator.measure import clocks, profiling
from orchestrator.measure.recorder import recorder

SHORTEST_S = 0.5  # the counter moves about ten times a second


class Phase:
    def __init__(self) -> None:
        self._read: Callable[[], float] | None = None

    @property
    def ms(self) -> float:
        if self._read is None:
            raise RuntimeError("a phase has a time only after its `with` block has ended")
        return self._read()


@contextmanager
def phase(name: str, *, wait: bool = True) -> Iterator[Phase]:
    """Time the `with` block, keep it as a sample of `name`, and give it as `.ms`.

    The device is synchronised at both ends, so all streams count. With `wait=False` nothing blocks, and
    the time is that between two events on the current stream.
    """
    timed, clock = Phase(), clocks.current()
    if wait:
        clock.synchronize()
    with profiling.phase(name) if wait else nullcontext(lambda: None) as launched:
        start = clock.mark()
        yield timed
        launched()
        if clock.name == "host":
            # The block may have been the first to use the GPU.
            later = clocks.current() if recorder.device != "cpu" else clock
            later.synchronize()
        elif wait:
            clock.synchronize()
        timed._read = partial(clock.between, start, clock.mark())
    recorder.add(name, clock.name, timed.ms if wait else timed._read)


@dataclass
class Energy:
    joules: float | None = None


@contextmanager
def energy() -> Iterator[Energy]:
    """Give the `with` block's energy as `.joules`, from the GPUs' own counters.

    It is None without a GPU, outside a sweep, and for a block shorter than half a second. The error is up
    to 0.1 s worth of energy, so use a block of some seconds.
    """
    used = Energy()
    clocks.current().synchronize()
    before, began = recorder.ask("energy"), perf_counter()
    yield used
    clocks.current().synchronize()
    after = recorder.ask("energy")
    if before is not None and after is not None and after > before and perf_counter() - began >= SHORTEST_S:
        used.joules = after - before
