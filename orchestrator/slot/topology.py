"""This machine's CPUs as Linux describes them. A CPU is a hardware thread, and a core may have several."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SYSFS, PROC_STAT = Path("/sys"), Path("/proc/stat")


@dataclass(frozen=True)
class Core:
    """A physical core."""

    usable: tuple[int, ...]  # its CPUs on which this process may run
    siblings: tuple[int, ...]  # all of its CPUs


def usable_cpus() -> list[int]:
    """Return the CPUs that this process's cpuset and affinity allow. Empty where the system cannot pin."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def usable_cores() -> list[Core]:
    by_siblings: dict[tuple[int, ...], list[int]] = {}
    for cpu in usable_cpus():
        by_siblings.setdefault(siblings_of(cpu), []).append(cpu)
    return [Core(tuple(usable), siblings) for siblings, usable in by_siblings.items()]


def siblings_of(cpu: int) -> tuple[int, ...]:
    try:
        text = (SYSFS / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return (cpu,)
    cpus: list[int] = []
    for part in text.split(","):  # such as 0-1, or 0,64
        first, _, last = part.partition("-")
        cpus.extend(range(int(first), int(last or first) + 1))
    return tuple(cpus)


def cpus_per_core() -> int:
    """Return the most CPUs that a usable core has: 2 with hyperthreading."""
    return max((len(core.usable) for core in usable_cores()), default=1)


def quota() -> float | None:
    """Return the CPUs' worth of time that this container may use, if it has a limit."""
    cgroup = SYSFS / "fs/cgroup"
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError):
            limit, period = " ".join((cgroup / name).read_text() for name in names).split()
            return None if limit in ("max", "-1") else int(limit) / int(period)
    return None


def cpu_count() -> int:
    """Return how many CPUs this process can keep busy, under its cpuset and its quota."""
    count = len(usable_cpus()) or os.cpu_count() or 1
    return max(1, int(min(count, quota() or count)))


def busy_seconds() -> dict[int, float]:
    """Return how long each CPU has run processes. In a container that includes those of other containers."""
    try:
        lines = PROC_STAT.read_text().splitlines()
    except OSError:
        return {}
    seconds = {}
    for line in lines:
        name, *ticks = line.split()
        if name.startswith("cpu") and name != "cpu":
            user, nice, system = map(int, ticks[:3])
            seconds[int(name.removeprefix("cpu"))] = (user + nice + system) / os.sysconf("SC_CLK_TCK")
    return seconds


def busy_between(before: dict[int, float], after: dict[int, float], cpus: Iterable[int]) -> float:
    """Return the seconds that `cpus` worked between two results of `busy_seconds`."""
    return sum(after[cpu] - before[cpu] for cpu in cpus if cpu in before and cpu in after)
