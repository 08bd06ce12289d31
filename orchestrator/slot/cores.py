"""Giving a trial CPU cores of its own. Ray counts CPUs, but does not say which ones."""

import platform
import random
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.environments.locks import node_file
from orchestrator.slot import topology
from orchestrator.slot.topology import Core

WAIT_FOR_CORES_S = 30.0
RETRY_S = 0.02
LOOK_S = 0.1  # how long to watch the cores, to see which are busy
NEARLY_EQUAL = 0.75  # the fewest CPUs near a GPU, as a share of the most


@dataclass(frozen=True)
class Pinning:
    """Where one trial runs."""

    cpus: list[int] | None  # its affinity; None leaves that as it is
    watched: list[int]  # the CPUs on which other work would slow it
    exclusive: bool = False  # whether no other trial gets these cores
    warnings: list[str] = field(default_factory=list)
    # Its CPUs in the order of its GPUs: one for each core of its own, or else those that each GPU shares.
    in_order: list[list[int]] = field(default_factory=list)

    @property
    def text(self) -> str | None:
        return ",".join(map(str, self.cpus)) if self.cpus else None

    def of_ranks(self, count: int) -> list[list[int] | None]:
        """Return the CPUs of each of so many ranks, which take the trial's GPUs in order."""
        each = len(self.in_order) // count
        if not each:
            return [self.cpus] * count
        shares = (self.in_order[rank * each : (rank + 1) * each] for rank in range(count))
        return [sorted({cpu for cpus in share for cpu in cpus}) for share in shares]

    def split(self, count: int) -> tuple["Pinning", "Pinning"]:
        """Return a server's part, and `count` cores for its client. With too few, both get all."""
        if not self.exclusive or not self.cpus or not 0 < count < len(self.cpus):
            warning = "the client shared its server's CPU cores, as there were too few for both"
            return self, replace(self, warnings=[*self.warnings, warning])
        clients = self.cpus[-count:]
        siblings = {
            cpu for core in topology.usable_cores() for cpu in core.siblings if core.usable[0] in clients
        }
        servers = replace(self, cpus=self.cpus[:-count], watched=sorted(set(self.watched) - siblings))
        return servers, replace(self, cpus=clients, watched=sorted(siblings))


class CoreAllocator:
    """Chooses cores for the trials of one slot, and locks them against this machine's other slots.

    Containers cannot see each other's locks. So it also prefers cores that are idle, and in a container
    with a CPU limit it starts at a random core.
    """

    def __init__(
        self, near: Sequence[Collection[int]], near_any: Sequence[Collection[int]], stop: threading.Event
    ) -> None:
        """`near` has the CPUs on the NUMA node of each of the slot's GPUs; `near_any`, of the machine's."""
        self._stop = stop
        self._cores = topology.usable_cores()
        if self._cores and topology.quota():
            first = random.SystemRandom().randrange(len(self._cores))
            self._cores = self._cores[first:] + self._cores[:first]
        usable = topology.usable_cpus()
        self._near = [set(among(usable, cpus)) for cpus in near] or [set(usable)]
        self._shares = equal_shares(usable, near, near_any)
        self.shared_cpus = sorted({cpu for share in self._shares for cpu in share}) or usable
        self._near_only = len(self.shared_cpus) < len(usable)
        self._busy: set[Core] | None = None

    def look_again(self) -> None:
        """Forget which cores were idle, as when other work has turned up on them."""
        self._busy = None

    @contextmanager
    def claim(self, count: int | None, on_wait: Callable[[], None]) -> Iterator[Pinning]:
        """Hold `count` whole cores for a trial. Without a count, it shares the CPUs near its GPUs.

        If too few are free it calls `on_wait` and waits. After WAIT_FOR_CORES_S it gives up, with a warning.
        """
        shared = self.shared_cpus if self._near_only else None
        if not count or not self._cores:
            yield Pinning(shared, self.shared_cpus, in_order=self._shares)
            return
        with ExitStack() as held:
            exists = count <= sum(len(core.usable) for core in self._cores)
            cores = self._wait_for(min(count, len(self._cores)), held, on_wait) if exists else []
            if cores:
                yield self._pinning(cores, count)
            else:
                warning = "it had no cores of its own, as too few were free on its machine"
                yield Pinning(None, topology.usable_cpus(), warnings=[warning])

    def _wait_for(self, count: int, held: ExitStack, on_wait: Callable[[], None]) -> list[Core]:
        """Lock `count` cores until `held` closes. Empty if they did not become free in time."""
        candidates = self._best_first()
        deadline = time.monotonic() + WAIT_FOR_CORES_S
        # Whoever holds this lock is served next. Otherwise a slot would take back the cores it just left.
        turn = node_lock("cores-turn")
        try:
            while True:
                if not turn.is_locked:
                    with suppress(Timeout):
                        turn.acquire(timeout=0.1, poll_interval=0.002)
                late = time.monotonic() >= deadline
                if turn.is_locked or late:
                    cores = lock_cores(candidates, self._wanted(count), held)
                    if cores or late:
                        return cores
                on_wait()
                if self._stop.wait(RETRY_S):
                    return []
        finally:
            turn.release()

    def _best_first(self) -> list[Core]:
        if self._busy is None:
            before = topology.busy_seconds()
            self._stop.wait(LOOK_S)
            after = topology.busy_seconds()
            self._busy = set()
            for core in self._cores:
                if topology.busy_between(before, after, core.siblings) > LOOK_S / 2:
                    self._busy.add(core)
        busy = self._busy
        return sorted(self._cores, key=lambda core: core in busy)

    def _wanted(self, count: int) -> list[set[int]]:
        """Return where each of so many cores should be. They are shared evenly among the GPUs, in order."""
        return [self._near[index * len(self._near) // count] for index in range(count)]

    def _pinning(self, cores: list[Core], count: int) -> Pinning:
        cpus = [core.usable[0] for core in cores]
        in_order, warnings = [[cpu] for cpu in cpus], []
        if len(cpus) < count:
            spare = [cpu for core in cores for cpu in core.usable[1:]]
            cpus += spare[: count - len(cpus)]
            in_order = [[cpu] for core in cores for cpu in core.usable if cpu in cpus]
            warnings.append(f"some of its cores were hyperthreads, as its machine has {len(cores)} real ones")
        if any(
            core.usable[0] not in near for core, near in zip(cores, self._wanted(len(cores)), strict=True)
        ):
            warnings.append("some of its cores were not on its GPU's NUMA node, as too few were free there")
        watched = [cpu for core in cores for cpu in core.siblings]
        return Pinning(sorted(cpus), watched, exclusive=True, warnings=warnings, in_order=in_order)


def among(usable: list[int], near: Collection[int]) -> list[int]:
    """Return the usable CPUs near a GPU, or all of them if none is."""
    return [cpu for cpu in usable if cpu in near] or usable


def equal_shares(
    usable: list[int], near: Sequence[Collection[int]], near_any: Sequence[Collection[int]]
) -> list[list[int]]:
    """Return the CPUs that each GPU's trials share. Every GPU gets as many, since its trials are pooled.

    If a cpuset leaves some GPU far fewer than another, all share all.
    """
    counts = [len(among(usable, cpus)) for cpus in (*near, *near_any)]
    if not near or not usable or min(counts) < NEARLY_EQUAL * max(counts):
        return []
    return [among(usable, cpus)[: min(counts)] for cpus in near]


def lock_cores(candidates: list[Core], wanted: Sequence[Collection[int]], held: ExitStack) -> list[Core]:
    """Lock a free candidate for each of `wanted` until `held` closes. If there are too few, lock none.

    Each is among the CPUs that it is wanted on, as far as those last.
    """
    untried, found = list(candidates), {}
    with ExitStack() as taken:
        for anywhere in (False, True):
            for index, cpus in enumerate(wanted):
                for core in [core for core in untried if anywhere or core.usable[0] in cpus]:
                    if index in found:
                        break
                    untried.remove(core)
                    with suppress(Timeout):
                        taken.enter_context(node_lock(f"core-{core.siblings[0]}").acquire(blocking=False))
                        found[index] = core
        if len(found) < len(wanted):
            return []
        held.enter_context(taken.pop_all())
    return [found[index] for index in range(len(wanted))]


def node_lock(name: str) -> FileLock:
    """Return a lock among this user's slots on this machine. It ends with the process that holds it."""
    return FileLock(node_file(name))


@cache
def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
