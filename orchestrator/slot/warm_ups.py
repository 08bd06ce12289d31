"""Which configs have had their warm-up on this node. Its slots share that through a folder of marks."""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.environments.locks import RETRY_S, Waiting, node_file
from orchestrator.model import compile_caches
from orchestrator.model.compile_caches import CacheState
from orchestrator.model.config import identity

KEPT_S = 7 * 24 * 3600  # the marks of a sweep whose driver was killed, or ran on another node


class WarmUps:
    """The marks last for one start of a sweep, as the caches may be gone by the next."""

    def __init__(self, start_id: str) -> None:
        node = identity([socket.gethostname(), compile_caches.usual(os.environ)])
        self._folder = node_file(f"warm-{start_id}-{node}")
        forget("*", older_than_s=KEPT_S)

    def _mark(self, name: str) -> bool:
        """Return whether the mark is new."""
        self._folder.mkdir(exist_ok=True)
        try:
            (self._folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def is_warm(self, key: str) -> bool:
        """Return whether a trial of the config has run to its end here."""
        return (self._folder / f"{key}.warm").exists()

    def expect_more(self) -> None:
        """Take note that this sweep needs warm-ups."""
        self._mark("needed")

    def _are_needed(self) -> bool:
        return (self._folder / "needed").exists()

    def has_had_one(self, key: str) -> bool:
        return self._are_needed() and (self._folder / f"{key}.warm-up").exists()

    def claim_restart(self, key: str) -> bool:
        """Return whether a trial may end before it measures. The config then still has its whole warm-up."""
        return not self.has_had_one(key) and self._mark(f"{key}.restart")

    def settle(self, key: str, was_warm: bool, has_changed: bool, warms_itself: bool) -> CacheState | None:
        """Return how a good trial stands if a cache `has_changed` during it. It `was_warm` at its start."""
        self._mark(f"{key}.warm")
        if not has_changed:
            return None
        if warms_itself:
            return CacheState.FILLED
        if self._mark(f"{key}.warm-up"):
            return CacheState.WARM_UP
        return CacheState.CHANGED if was_warm else CacheState.OVERTAKEN

    @contextmanager
    def turn(self, key: str, is_alone: bool, waiting: Waiting) -> Iterator[None]:
        """Wait while another slot runs what may be the config's warm-up, or any trial of it if `is_alone`.

        Until the sweep has needed a warm-up, nobody waits for one.
        """
        self._folder.mkdir(exist_ok=True)
        lock = FileLock(self._folder / f"{key}.lock")
        while is_alone or not self.is_warm(key):
            with suppress(Timeout):
                lock.acquire(blocking=False)
            if lock.is_locked or not (is_alone or self._are_needed()):
                break
            waiting("waiting for another trial of its config")
            time.sleep(RETRY_S)
        try:
            yield
        finally:
            lock.release()


def forget(start_id: str, older_than_s: float = 0) -> None:
    """Delete this node's marks of a start."""
    for folder in Path(node_file("").parent).glob(f"warm-{start_id}-*"):
        with suppress(OSError):
            if folder.stat().st_mtime <= time.time() - older_than_s:
                shutil.rmtree(folder)
