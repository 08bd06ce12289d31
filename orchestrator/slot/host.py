"""Watching the host for what slows a trial: other work, a low priority, and more threads than cores."""

import os
import signal
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import psutil

from orchestrator.slot import topology
from orchestrator.slot.cores import Pinning

SHORTEST_S = 0.5  # Linux counts CPU time in hundredths of a second
# The share of a trial's CPUs that other work may take. Ray and the driver need a little.
OWN_SHARE, OWN_CPUS, SHARED_SHARE = 0.1, 0.35, 0.5
FIRST_LOOK_S, LONGEST_GAP_S = 0.09, 1.0  # a look reads all of /proc, so looks get rarer
THREAD_AXES = ("threads", "nthreads", "n_threads", "num_threads")
MORE_CORES = "Give it more with cpus= or --cpus"


@dataclass(frozen=True)
class Stretch:
    seconds: float
    others_s: float  # the CPU time of other work, as a multiple of what is tolerated


class LoadHistory:
    """Other work during a slot's latest trials. A short trial is judged together with those before it."""

    def __init__(self) -> None:
        self._stretches: deque[Stretch] = deque()

    def add(self, stretch: Stretch) -> None:
        self._stretches.append(stretch)
        while self._seconds() - self._stretches[0].seconds >= SHORTEST_S:
            self._stretches.popleft()

    def is_busy(self) -> bool:
        others_s = sum(stretch.others_s for stretch in self._stretches)
        return SHORTEST_S <= self._seconds() < others_s

    def _seconds(self) -> float:
        return sum(stretch.seconds for stretch in self._stretches)


class HostWatch:
    """The host during one trial, which runs as a child of the process `launcher`."""

    def __init__(
        self, launcher: int, pinning: Pinning, is_server: bool = False, companion: int | None = None
    ) -> None:
        """A server runs before and after the watch. `companion` is another launcher of ours on its cores."""
        self._launcher, self._pinning = launcher, pinning
        self._is_server, self._companion = is_server, companion
        self._next_look_s = FIRST_LOOK_S
        self._crowded: list[bool] = []  # at each look, whether threads were waiting for a core
        self._ours_before = self._our_seconds()
        self._busy_before = topology.busy_seconds()
        self._began = monotonic()

    def _our_seconds(self) -> float | None:
        seconds = cpu_seconds(self._launcher)
        others = descendants(self._launcher) if self._is_server else set()
        if self._companion:
            others.add(self._companion)
        return None if seconds is None else seconds + sum(cpu_seconds(pid) or 0 for pid in others)

    def poll(self) -> None:
        elapsed = monotonic() - self._began
        if self._pinning.exclusive and elapsed >= self._next_look_s:
            self._next_look_s = elapsed + min(elapsed / 3, LONGEST_GAP_S)
            self._crowded.append(running_threads(self._launcher) > len(self._pinning.cpus or ()))

    def finish(self) -> Stretch:
        """Return how much other work there was on the trial's CPUs. Call it once the trial has exited."""
        seconds, watched = monotonic() - self._began, self._pinning.watched
        busy_s = topology.busy_between(self._busy_before, topology.busy_seconds(), watched)
        ours_after = self._our_seconds()
        if not watched or self._ours_before is None or ours_after is None:
            return Stretch(seconds, 0.0)
        if self._pinning.exclusive:
            tolerated = max(OWN_CPUS, OWN_SHARE * len(watched))
        else:
            tolerated = SHARED_SHARE * len(watched)
        return Stretch(seconds, (busy_s - (ours_after - self._ours_before)) / tolerated)

    def thread_warning(self, config: Mapping[str, Any], omp_threads: str | None) -> str | None:
        """Return a warning if the trial asked for, or ran, more threads than it had cores of its own."""
        if not self._pinning.exclusive:
            return None
        cores = len(self._pinning.cpus or ())
        had = f"{'its server' if self._is_server else 'it'} had {cores} CPU core{'s' * (cores > 1)}"
        asked = {axis: config.get(axis) for axis in THREAD_AXES} | {"OMP_NUM_THREADS": omp_threads}
        for name, value in asked.items():
            if str(value).isdecimal() and int(str(value)) > cores:
                return f"{had}, fewer than its {name}. {MORE_CORES}"
        if sum(self._crowded) >= max(2, len(self._crowded) / 2):
            return f"{had}, and ran more threads than that. {MORE_CORES}"
        return None


def priority_warning() -> str | None:
    """Return a warning if this process, and so each of its trials, gives way to ordinary processes."""
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    if niceness <= 0:
        return None
    return f"it ran at nice {niceness}, behind all other work. Start Ray with RAY_worker_niceness=0"


def cpu_seconds(pid: int) -> float | None:
    """Return the CPU time of a process and of its descendants that have ended. None if it is gone."""
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return None
    return times.user + times.system + times.children_user + times.children_system


def descendants(*pids: int) -> set[int]:
    """Return the processes under these. A launcher adopts its trial's orphans, so they are included."""
    found: set[int] = set()
    for pid in pids:
        with suppress(psutil.Error):
            found.update(process.pid for process in psutil.Process(pid).children(recursive=True))
    return found


def running_threads(launcher: int) -> int:
    """Return how many of the trial's threads are running, or waiting only for a core."""
    count = 0
    for pid in descendants(launcher):
        with suppress(OSError, IndexError):
            for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
                state = stat.read_bytes().rpartition(b")")[2].split()[0]
                count += state == b"R"
    return count


def kill_trial(launcher: int) -> None:
    """Kill whatever runs under a launcher."""
    for pid in descendants(launcher):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
