"""Giving one of a slot's processes the hardware, by stopping the others."""

import os
import signal
import threading
from contextlib import suppress
from time import monotonic, sleep

RETRY_S = 0.05  # between turns while the GPU is held. Without it, whoever holds it would hardly ever run


class Turns:
    """Each process leads a process group, and has a thread of the slot's that calls these methods."""

    def __init__(self) -> None:
        self.holder: int | None = None
        self.waiting: set[int] = set()  # those that have asked for a turn, and have not had a good one since
        self.was_gpu_held = False  # by another process's work, during the latest turn
        self._running: set[int] = set()
        self._turn = threading.Lock()
        self._began = self._ended = 0.0
        self._held_s: dict[int | None, float] = {None: 0.0}  # by process, and under None by all

    def join(self, pid: int) -> None:
        with self._turn:
            self._running.add(pid)

    def leave(self, pid: int) -> None:
        self._running.discard(pid)
        self.waiting.discard(pid)
        if self.holder == pid:
            self.end()

    def begin(self, pid: int) -> None:
        """Wait for the turn, and stop all other processes."""
        self.waiting.add(pid)
        self._turn.acquire()
        if self.was_gpu_held:
            sleep(max(0.0, self._ended + RETRY_S - monotonic()))
        self._began, self.holder = monotonic(), pid
        self._signal_others(signal.SIGSTOP)

    def end(self) -> None:
        self._signal_others(signal.SIGCONT)
        self._ended = monotonic()
        for whose in (self.holder, None):
            self._held_s[whose] = self._held_s.get(whose, 0.0) + self._ended - self._began
        self.holder = None
        self._turn.release()

    @property
    def are_all_waiting(self) -> bool:
        return self._running <= self.waiting

    def clock(self, pid: int) -> float:
        """Return seconds that stand still while the process is stopped."""
        now = monotonic() if self.holder in (None, pid) else self._began
        return now - self._held_s[None] + self._held_s.get(pid, 0.0)

    def _signal_others(self, number: int) -> None:
        for pid in list(self._running):
            if pid != self.holder:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, number)
