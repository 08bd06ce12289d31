"""running.json: what a sweep's driver is doing now. Only a driver that is killed leaves it behind."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field

from orchestrator.store import schema
from orchestrator.store.folder import Folder, replacing

SILENT_S = 60.0  # a driver on another machine is taken for dead after this long
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 20.0
PAUSE_PER_WRITE = 50  # so that a large cluster or a slow disk takes little of the driver's time


@dataclass(frozen=True)
class RunningTrial:
    key: str
    name: str  # of its config
    repeat: int
    place: str
    began: float  # by the driver's clock
    said: str | None  # the last thing, as by `measure.progress`
    log: str  # the end of it


@dataclass(frozen=True)
class Snapshot:
    done: int  # trials
    total: int | None  # None until the sweep has its cluster
    seconds_left: float | None
    may_be_more: bool  # as when repeats adapt
    trials: list[RunningTrial] = field(default_factory=list)
    notice: str | None = None  # the driver's last message, if no trial has run since
    is_ending: bool = False  # only the results are left to write
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    taken: float = field(default_factory=time.time)

    @property
    def age_s(self) -> float:
        return time.time() - self.taken


@dataclass(frozen=True)
class DriverStatus:
    """A folder's driver, as another process can see it."""

    is_running: bool
    snapshot: Snapshot | None

    @property
    def was_killed(self) -> bool:
        return bool(self.snapshot) and not self.is_running


def write(folder: Folder, snapshot: Snapshot) -> None:
    with replacing(folder.running, is_synced=False) as part:
        part.write_text(json.dumps(asdict(snapshot)))


def read(folder: Folder) -> Snapshot | None:
    """Return the last snapshot. The file is not synced, so a crash of the machine can leave it damaged."""
    with suppress(OSError, ValueError):
        return schema.load(Snapshot, json.loads(folder.running.read_bytes()))
    return None


def driver_of(folder: Folder) -> DriverStatus:
    """A driver holds the folder's lock. On a shared disk, that may not show on other machines."""
    was_locked = folder.is_locked()
    snapshot = read(folder)
    is_elsewhere = snapshot and snapshot.host != socket.gethostname() and snapshot.age_s < SILENT_S
    # It may have started or ended while the file was read.
    return DriverStatus(bool(was_locked or is_elsewhere or folder.is_locked()), snapshot)


@contextmanager
def published(folder: Folder, snapshot: Callable[[], Snapshot]) -> Iterator[None]:
    """Write snapshots from a thread, since the driver's own can wait for minutes."""
    left = threading.Event()

    def write_once() -> float:
        began = time.monotonic()
        with suppress(OSError):  # a full disk is for the journal to report
            write(folder, snapshot())
        return min(LONGEST_PAUSE_S, max(SHORTEST_PAUSE_S, PAUSE_PER_WRITE * (time.monotonic() - began)))

    def keep_writing(pause_s: float) -> None:
        while not left.wait(pause_s):
            pause_s = write_once()

    thread = threading.Thread(target=keep_writing, args=[write_once()], daemon=True)
    thread.start()
    try:
        yield
    finally:
        left.set()
        thread.join()
        with suppress(OSError):
            folder.running.unlink()
