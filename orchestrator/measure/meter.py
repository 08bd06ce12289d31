"""The energy that the trial's GPUs use during a stretch of code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from orchestrator.measure import clocks
from orchestrator.measure.recorder import recorder

SHORTEST_S = 0.5  # the counter moves about ten times a second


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
