"""A node's cache of checkouts and packages. Sweeps can share it, and any of them can be killed.

An entry is a folder, which is made where it stays, since builds write their path into what they make.
"""

import json
import os
import secrets
import shutil
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from hashlib import scrypt
from itertools import count
from pathlib import Path

from orchestrator.environments.build_inputs import state
from orchestrator.environments.locks import Waiting, locked

# The files beside an entry: two locks, and how making it ended. Without either ending, it was cut short.
IN_USE, IN_THE_MAKING, DONE, FAILED = ".use", ".make", ".done", ".failed"


class BuildFailed(Exception):
    """A checkout, a build or an installation failed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class InUse(Exception):
    """A running sweep holds the entry."""


def folder() -> Path:
    """Return this node's cache. Nodes that share a home keep apart, since a build may suit only its own."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get("RAYSWEEP_CACHE") or os.path.join(caches, "raysweep", "builds")
    return Path(chosen, f"on-{socket.gethostname()}").expanduser().resolve()


@dataclass(frozen=True)
class EntryRecord:
    """What is known of a finished entry."""

    start_id: str  # of the last sweep that found it good
    inputs: list[str]  # the outside files and folders that it was made from
    inputs_digest: str
    made: dict[str, list[int]]  # its own files, as they were made

    @classmethod
    def of(cls, entry: Path) -> "EntryRecord | None":
        with suppress(FileNotFoundError, ValueError):
            return cls(**json.loads(entry.with_suffix(DONE).read_bytes())) if entry.is_dir() else None
        return None

    def write(self, entry: Path) -> None:
        entry.with_suffix(DONE).write_text(json.dumps(asdict(self)))


class Cache:
    """Gives out entries, and keeps them from being cleared until it is closed."""

    def __init__(self, start_id: str) -> None:
        """What has failed is not tried again by a slot with the same `start_id`."""
        self._start_id = start_id
        self._held = ExitStack()

    def digest(self, value: object) -> str:
        """Return a name for a JSON value that may hold secrets. Names are shown, so a salt goes into it."""
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        file = folder() / "salt"
        file.touch(mode=0o600)
        with locked(file, False, lambda: None):
            if not file.read_bytes():
                file.write_bytes(secrets.token_bytes(32))
            salt = file.read_bytes()
        return scrypt(json.dumps(value, sort_keys=True).encode(), salt=salt, n=2**14, r=8, p=1, dklen=8).hex()

    def entry(
        self, name: str, make: Callable[[Path], None], waiting: Waiting, inputs: Collection[str] = ()
    ) -> Path:
        """Return an entry's folder. If it is not there yet, `make` fills it, or raises `BuildFailed`.

        `inputs` are paths that `make` may read. The entry is made again once one of them has changed.
        """
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        on_wait = partial(waiting, "waiting for another slot's build")
        for number in count():
            entry = folder() / (f"{name}-{number}" if number else name)
            with locked(entry.with_suffix(IN_THE_MAKING), False, on_wait), ExitStack() as using:
                if not self._renew(entry):
                    continue
                using.enter_context(locked(entry.with_suffix(IN_USE), True, on_wait))
                if not EntryRecord.of(entry):
                    self._make(entry, make, inputs)
                self._held.enter_context(using.pop_all())
                break
        return entry

    def _renew(self, entry: Path) -> bool:
        """Remove what earlier sweeps' trials have left in an entry, or all of it if it is outdated.

        Return False if that is needed while another sweep uses it.
        """
        record = EntryRecord.of(entry)
        if not record or record.start_id == self._start_id:
            return True
        found = contents(entry)
        inputs_digest = self.digest([state(path) for path in record.inputs])
        is_outdated = inputs_digest != record.inputs_digest or not record.made.items() <= found.items()
        left = [entry / name for name in sorted(found.keys() - record.made.keys(), reverse=True)]
        if is_outdated or left:
            try:
                with locked(entry.with_suffix(IN_USE), False, give_up):
                    if is_outdated:
                        remove(entry)
                        return True
                    for path in left:
                        if path.is_dir() and not path.is_symlink():
                            shutil.rmtree(path)
                        path.unlink(missing_ok=True)
            except InUse:
                return False
        replace(record, start_id=self._start_id).write(entry)
        return True

    def _make(self, entry: Path, make: Callable[[Path], None], inputs: Collection[str]) -> None:
        with suppress(FileNotFoundError, ValueError):
            start_id, message, output = json.loads(entry.with_suffix(FAILED).read_bytes())
            if start_id == self._start_id:
                raise BuildFailed(message, output)
        remove(entry)
        entry.mkdir()
        before = {path: state(path) for path in inputs}
        try:
            make(entry)
        except BuildFailed as error:
            entry.with_suffix(FAILED).write_text(json.dumps([self._start_id, str(error), error.output]))
            raise
        read = {path: was for path, was in before.items() if state(path) == was}  # it writes the others
        EntryRecord(self._start_id, list(read), self.digest(list(read.values())), contents(entry)).write(
            entry
        )

    def close(self) -> None:
        self._held.close()


def contents(entry: Path) -> dict[str, list[int]]:
    """Return the size and time of each file in an entry, and nothing for each folder."""
    found: dict[str, list[int]] = {}
    for parent, folders, files in os.walk(entry):
        folders[:] = [name for name in folders if name != ".git"]  # `git status` rewrites the index
        inside = os.path.relpath(parent, entry)
        found |= {os.path.join(inside, name): [] for name in folders}
        for name in files:
            with suppress(FileNotFoundError):  # another sweep's trial has just removed it
                about = os.lstat(os.path.join(parent, name))
                found[os.path.join(inside, name)] = [about.st_size, about.st_mtime_ns]
    return found


def give_up() -> None:
    raise InUse


def entries() -> list[Path]:
    return sorted(path for path in folder().glob("*") if path.is_dir() and path.with_suffix(IN_USE).exists())


def remove(entry: Path) -> None:
    for ending in (DONE, FAILED):
        entry.with_suffix(ending).unlink(missing_ok=True)
    if entry.exists():
        shutil.rmtree(entry)


def clear() -> list[Path]:
    """Remove every entry that no sweep is using, and return the others."""
    kept = []
    for entry in entries():
        try:
            with locked(entry.with_suffix(IN_USE), False, give_up):
                remove(entry)
        except InUse:
            kept.append(entry)
    return kept
