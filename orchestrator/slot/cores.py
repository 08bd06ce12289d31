"""Giving a trial CPU cores of its own. Ray counts cores, but does not say which ones."""

import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout


def node_lock(name: str) -> FileLock:
    """A lock among this user's slots on this machine. It ends with the process that holds it."""
    folder = Path(tempfile.gettempdir(), f"raysweep-locks-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return FileLock(folder / name)


@contextmanager
def claim(count: int | None) -> Iterator[list[int] | None]:
    """Hold `count` free cores. None if there are too few, as when Ray was told of more than exist."""
    with ExitStack() as held:
        cores: list[int] = []
        for core in usable() if count else ():
            with suppress(Timeout):
                held.enter_context(node_lock(f"core-{core}").acquire(blocking=False))
                cores.append(core)
            if len(cores) == count:
                yield cores
                return
    yield None


@cache
def usable() -> list[int]:
    """One hardware thread of each physical core first, then their siblings."""
    if not hasattr(os, "sched_getaffinity"):
        return []

    def is_sibling(core: int) -> bool:
        with suppress(OSError):
            family = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
            return int(family.replace("-", ",").split(",")[0]) != core
        return False

    return sorted(os.sched_getaffinity(0), key=lambda core: (is_sibling(core), core))


@cache
def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
