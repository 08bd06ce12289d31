"""The host memory of all the processes of a trial."""

from contextlib import suppress
from pathlib import Path
from time import monotonic

from orchestrator.slot.host import descendants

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
