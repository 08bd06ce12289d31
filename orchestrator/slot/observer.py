"""Watching one trial: its GPUs, its cores and its memory, and answering what it asks."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from orchestrator.measure import outputs as output_topics
from orchestrator.measure.screening import TIMING
from orchestrator.model.compile_caches import STARTS_AGAIN
from orchestrator.slot.host import HostWatch, descendants, kill_trial
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.stages import Say, Stage
from orchestrator.slot.supervise import Observer

GAP_PER_LOOK = 100  # the time between two looks, as a multiple of what the last one took
SHORTEST_GAP_S = 0.2
WORTH_ADDING = 1.05  # adding up reads every page table, so it is done only if it could raise the peak so much
KIB_PER_GIB = 2**20


class MemoryWatch:
    """The peak of the processes under `launcher`: of the largest alone, or of all together if more."""

    def __init__(self, launcher: int) -> None:
        self._launcher = launcher
        self._peak_kib = 0
        self._next_look = monotonic() + SHORTEST_GAP_S

    def poll(self) -> None:
        if monotonic() >= self._next_look:
            self.look()

    def look(self) -> None:
        began = monotonic()
        pids = descendants(self._launcher)
        sizes = [kibibytes(pid, "status") for pid in pids]
        self._peak_kib = max([self._peak_kib, *(size.get("VmHWM", 0) for size in sizes)])
        if sum(size.get("VmRSS", 0) for size in sizes) > WORTH_ADDING * self._peak_kib:
            # Pss divides a shared page among its users, so forked workers do not count it many times.
            together = sum(kibibytes(pid, "smaps_rollup").get("Pss", 0) for pid in pids)
            self._peak_kib = max(self._peak_kib, together)
        now = monotonic()
        self._next_look = now + max(SHORTEST_GAP_S, GAP_PER_LOOK * (now - began))

    def peak_gb(self, at_exit_gb: float) -> float:
        """`at_exit_gb` is the kernel's figure, which covers the trial and the children that it waited for."""
        return max(at_exit_gb, self._peak_kib / KIB_PER_GIB)


def kibibytes(pid: int, file: str) -> dict[str, int]:
    """Return the sizes in one of a process's files in /proc. There are none if it is gone."""
    found = {}
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/{file}").read_text(errors="replace").splitlines():
            name, _, size = line.partition(":")
            if size.endswith(" kB") and name != "Name":
                found[name] = int(size.split()[0])
    return found


class TrialObserver(Observer):
    """With a set-up, the cores and the memory that it watches are the set-up's."""

    def __init__(
        self,
        launcher: int,
        stage: Stage,
        say: Say,
        outputs: TrialOutputs,
        must_end: Callable[[], bool],
        is_pilot: bool = False,
        starts_again: Callable[[], bool] = lambda: False,
    ) -> None:
        """The trial is ended as soon as it `must_end`, and a pilot as soon as it calls `measure.time`."""
        self._starts_again = starts_again
        self._must_end, self._is_pilot, self.is_cut_short = must_end, is_pilot, False
        self._launcher, self._stage, self._say, self._outputs = launcher, stage, say, outputs
        setup = stage.setup_launcher
        self._launchers = [launcher, setup] if setup else [launcher]
        self.memory = MemoryWatch(setup or launcher)
        if setup and stage.setup_pinning:
            shares_cores = stage.setup_pinning.cpus == stage.pinning.cpus
            self.host = HostWatch(setup, stage.setup_pinning, True, launcher if shares_cores else None)
        else:
            self.host = HostWatch(launcher, stage.pinning)

    def poll(self) -> None:
        self._stage.telemetry.poll(*self._launchers)
        self.host.poll()
        self.memory.poll()
        # It might wait for ever for a set-up or a node that is gone.
        if self._must_end() or self._stage.has_ended():
            kill_trial(self._launcher)

    def returned(self) -> None:
        self.memory.look()

    def answer(self, topic: str, value: Any) -> Any:
        if topic in (output_topics.BEGIN, output_topics.END):
            return self._outputs.answer(topic, value)
        if topic == STARTS_AGAIN:
            return self._starts_again()
        if topic == TIMING:
            if self._is_pilot:
                self.memory.look()
                self.is_cut_short = True
                kill_trial(self._launcher)
            return None
        return self._stage.telemetry.energy_counter_j() if topic == "energy" else self._say(value)
