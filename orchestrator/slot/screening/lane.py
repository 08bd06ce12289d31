"""Watching one of the processes that run side by side: giving it turns, and ending it if it hangs."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from orchestrator.measure import outputs, screening
from orchestrator.slot.host import cpu_seconds, descendants, kill_trial
from orchestrator.slot.observer import MemoryWatch
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.screening.turns import Turns
from orchestrator.slot.supervise import Observer
from orchestrator.trial.process_tree import DUMP_STACK

# A process hangs if it shows no sign of life for this many times the longest pause of any of its rivals,
# and for at least so many seconds: fewer if it keeps the others from timing.
PAUSES, HUNG_S, HOLDING_UP_S = 5, 10.0, 2.0
LOOK_S = 0.5
UNEXPLAINED_OVERLAPS = 5  # then the work on the GPU is nobody's here, and the config runs alone
OWN_LIMIT = "--timeout sets a limit in place of that"


@dataclass
class Shared:
    """What the lanes of a slot have in common."""

    slot_stop: threading.Event
    timeout: float
    ends_hung: bool
    # The longest time without a sign of life, of any process that got to its turn, by its rivalry.
    pauses: dict[str, float]
    turns: Turns = field(default_factory=Turns)
    stop: threading.Event = field(default_factory=threading.Event)


class Lane(Observer):
    def __init__(self, shared: Shared, launcher: int, kept: TrialOutputs | None, rivalry: str | None) -> None:
        """Without a `rivalry`, as for a baseline, it may be as slow as it likes."""
        self._shared, self._turns = shared, shared.turns
        self._launcher, self._outputs, self._rivalry = launcher, kept, rivalry
        self.memory = MemoryWatch(launcher)
        self.has_timed = False
        self.timed_out: str | None = None  # why it was ended, if that is its config's result
        self.must_run_alone = False
        self._pid = self._printed = self._overlaps = 0
        self._signs: object = None
        self._began = self._alive_at = self._looked_at = self._longest_pause = 0.0

    def started(self, pid: int) -> None:
        self._pid = pid
        self._turns.join(pid)
        self._began = self._alive_at = self._looked_at = self._turns.clock(pid)

    def close(self) -> None:
        self._turns.leave(self._pid)

    def printed(self, chunk: bytes) -> None:
        self._printed += len(chunk)

    def returned(self) -> None:
        self.memory.look()

    def answer(self, topic: str, value: object) -> object:
        self._is_alive()
        if topic == screening.TURN:
            if self._rivalry is not None:
                pauses = self._shared.pauses
                pauses[self._rivalry] = max(pauses.get(self._rivalry, 0.0), self._longest_pause)
            self._turns.begin(self._pid)
            waited = self._turns.clock(self._pid) - self._alive_at  # which is no part of its own time
            self._began, self._alive_at = self._began + waited, self._alive_at + waited
        elif topic == screening.TURN_ENDS:
            return self._end_turn(was_clean=bool(value))
        elif self._outputs and topic in (outputs.BEGIN, outputs.END):
            return self._outputs.answer(topic, value)
        return topic == screening.TIMING or None

    def _end_turn(self, was_clean: bool) -> bool:
        turns = self._turns
        turns.was_gpu_held = not was_clean
        self._overlaps += not was_clean and turns.are_all_waiting
        turns.end()
        if was_clean:
            turns.waiting.discard(self._pid)
            self.has_timed = True
        elif self._overlaps >= UNEXPLAINED_OVERLAPS:
            self._run_alone()
        return was_clean

    def _run_alone(self) -> None:
        self.must_run_alone = True
        kill_trial(self._launcher)

    def _is_alive(self) -> None:
        now = self._turns.clock(self._pid)
        self._longest_pause, self._alive_at = max(self._longest_pause, now - self._alive_at), now

    def poll(self) -> None:
        shared, now = self._shared, self._turns.clock(self._pid)
        if shared.slot_stop.is_set():
            shared.stop.set()
        if self.timed_out:  # it has had a moment to print its stack
            kill_trial(self._launcher)
        if self.timed_out or now - self._looked_at < LOOK_S:
            return
        self._looked_at = now
        if (signs := (self._printed, signs_of_life(self._launcher, self._pid))) != self._signs:
            self._signs = signs
            self._is_alive()
        pause, usual = now - self._alive_at, shared.pauses.get(self._rivalry or "")
        holds_up = self._turns.holder == self._pid or self._turns.was_gpu_held
        if now - self._began > shared.timeout:
            # One that was busy all along may only have lacked the cores that the others took.
            if pause < shared.timeout / 2:
                self._run_alone()
            else:
                self._time_out(f"killed after {shared.timeout:g} s")
        elif self._rivalry is None or not shared.ends_hung:
            return
        elif usual is None:
            if holds_up and pause > HUNG_S:
                self._run_alone()
        elif pause > max(PAUSES * usual, HOLDING_UP_S if holds_up else HUNG_S):
            self._turns.was_gpu_held = False
            self._time_out(f"killed after {pause:.0f} s without a sign of life; {OWN_LIMIT}")

    def _time_out(self, reason: str) -> None:
        self.timed_out = reason
        with suppress(ProcessLookupError):
            os.kill(self._pid, DUMP_STACK)


def signs_of_life(launcher: int, trial: int) -> list[object]:
    """Return what changes while a process compiles, loads or downloads, and not while it spins or sleeps."""
    found: list[object] = []
    for pid in sorted(descendants(launcher)):
        with suppress(psutil.Error, OSError):
            found += [pid, psutil.Process(pid).memory_info().rss, pid != trial and int(cpu_seconds(pid) or 0)]
            page_faults = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[7]
            found += [page_faults, Path(f"/proc/{pid}/io").read_bytes()]
    return found
