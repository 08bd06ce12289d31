"""Profiling what `measure.time` and `measure.phase` time, in the trials of `raysweep explain`."""

import json
import os
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from orchestrator.measure import clocks, pending
from orchestrator.measure.calls import Calls
from orchestrator.measure.profilers import Profiler, PythonProfiler, TorchProfiler
from orchestrator.measure.recorder import recorder
from orchestrator.model.profile import SUFFIX, Profile

PROFILED_MS, FEWEST_CALLS, MOST_CALLS = 300, 3, 20  # of `measure.time`
MOST_PHASES = 5  # of one name


class Regions:
    """Only one profiler can run. So a phase gives way to whatever is timed inside it."""

    def __init__(self) -> None:
        self.running: Profiler | None = None
        self.is_timing = False
        self.phases: Counter[str] = Counter()

    @property
    def is_wanted(self) -> bool:
        return bool(recorder.trial and recorder.trial.is_profiled) and not self.is_timing

    def abandon(self) -> None:
        if self.running:
            self.running.stop()
        self.running = None


regions = Regions()


def new_profiler() -> Profiler:
    return TorchProfiler() if "torch" in sys.modules else PythonProfiler()


@contextmanager
def timing() -> Iterator[bool]:
    """Keep the profiler out of `measure.time`'s own calls. Yield whether a profile is wanted after them."""
    is_wanted, was_timing = regions.is_wanted, regions.is_timing
    regions.abandon()
    regions.is_timing = True
    try:
        yield is_wanted
    finally:
        regions.is_timing = was_timing


def profile_calls(name: str, calls: Calls, call_ms: float) -> None:
    """Call a function that is warm a few more times, under the profiler."""
    count = int(min(MOST_CALLS, max(FEWEST_CALLS, PROFILED_MS / (call_ms or 1))))
    clock = clocks.current()
    for profiler in (new_profiler(), PythonProfiler()):
        profiler.start()
        for index in range(1 + count):  # the first pays for the profiler's own start
            call = calls.next()
            clock.synchronize()
            with profiler.call(counts=index > 0):
                pending.finish(pending.find(call()))
                profiler.launched()
                clock.synchronize()
        profiler.stop()
        if save(profiler, name, is_phase=False):  # else it uses nothing of torch's
            return


@contextmanager
def phase(name: str) -> Iterator[Callable[[], None]]:
    """Profile a phase, if that is wanted. Yield what to call when its work has been launched."""
    if not regions.is_wanted or regions.phases[name] >= MOST_PHASES:
        yield lambda: None
        return
    regions.abandon()
    regions.phases[name] += 1
    regions.running = profiler = new_profiler()
    profiler.start()
    try:
        with profiler.call():
            yield profiler.launched
    finally:
        is_whole = regions.running is profiler
        regions.abandon()
    if is_whole:
        save(profiler, name, is_phase=True)


def save(profiler: Profiler, name: str, is_phase: bool) -> bool:
    """Write the trace and its summary among the trial's artifacts. Return whether it saw any work."""
    recorder.artifacts.mkdir(parents=True, exist_ok=True)
    stem = f"profile-{len(os.listdir(recorder.artifacts)):04}-{secrets.token_hex(2)}"
    trace = recorder.artifacts / f"{stem}.trace.json.gz"
    profile: Profile = replace(profiler.summarize(trace), name=name, is_phase=is_phase, trace=trace.name)
    if not profile.parts and not is_phase and isinstance(profiler, TorchProfiler):
        trace.unlink()
        return False
    (recorder.artifacts / f"{stem}{SUFFIX}").write_text(json.dumps(asdict(profile)))
    return True
