"""Which files change in a command's folder while it runs. Its neighbours' files are among them."""

import os
import re
import stat
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from orchestrator.slot.events import Written
from orchestrator.slot.inotify import WriteCounter

MOST_ENTRIES = 2000  # the shallowest are looked at, and those in hidden folders last
MOST_LOGS = 50  # the newest files, of which the end is kept to tell an append from a rewrite
END_BYTES = 256
# These mark an environment, a run folder or a tool's cache.
NOT_THE_PROGRAMS = {"pyvenv.cfg", "journal.jsonl", "run.json", "CACHEDIR.TAG"}
OUTSIDE = re.compile(rb"""(?<![^\s'"=>(])(?:~|\.\.)?/(?!dev/(?!shm/)|proc/|sys/)[\w.+/-]*\w(?![^\s'";,)])""")
MOST_OUTSIDE = 100
NO_ATIME = getattr(os, "O_NOATIME", 0)


class FolderWatch:
    def __init__(self, folder: str, caches: Collection[str] = (), scripts: Iterable[bytes] = ()) -> None:
        """Files elsewhere are watched if the `scripts` spell out their paths. Compiler `caches` are not."""
        self._folder, self._caches = folder, caches
        named = (os.path.join(folder, os.path.expanduser(path)) for one in scripts for path in paths_in(one))
        outside = (path for path in map(os.path.normpath, named) if not self._is_inside(path))
        self._outside = [path for path in dict.fromkeys(outside) if os.path.isdir(os.path.dirname(path))]
        del self._outside[MOST_OUTSIDE:]
        entries = list(self._below(folder))
        folders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        self._counter = WriteCounter({folder, *folders, *map(os.path.dirname, self._outside)}, self._below)
        self._before = self._statuses(entries)
        newest = sorted(self._before, key=lambda path: self._before[path].st_mtime_ns)[-MOST_LOGS:]
        self._ends = {path: end(path, self._before[path].st_size) for path in newest}

    def finish(self) -> dict[str, Written]:
        """Return the files that were made or rewritten. Empty ones and logs that only grew are left out."""
        self._counter.close()
        return {path.removeprefix(os.path.join(self._folder, "")): one for path, one in self._written()}

    def _written(self) -> Iterator[tuple[str, Written]]:
        counter = self._counter
        for path, now in self._statuses(self._below(self._folder)).items():
            if before := self._before.get(path):
                has_grown = now.st_ino == before.st_ino and now.st_size > before.st_size
                is_appended = has_grown and end(path, before.st_size) == self._ends.get(path)
                if now.st_mtime_ns == before.st_mtime_ns or is_appended:
                    continue
            if now.st_size:
                is_open = now.st_mtime_ns > counter.last_ns.get(path, 0)
                count = counter.counts[path] + is_open if counter.is_exact else None
                yield path, Written(now.st_mtime_ns, count, was_read(path, now))
        for path, count in counter.counts.items():
            is_watched = self._is_inside(path) or path in self._outside
            if is_watched and not os.path.lexists(path) and not path.endswith(".lock"):
                yield path, Written(None, count, was_read=True)

    def _is_inside(self, path: str) -> bool:
        return path.startswith(os.path.join(self._folder, ""))

    def _statuses(self, entries: Iterable[os.DirEntry[str]]) -> dict[str, os.stat_result]:
        found = {}
        for path in (*(entry.path for entry in entries), *self._outside):
            with suppress(OSError):
                found[path] = os.stat(path)
        return {path: status for path, status in found.items() if stat.S_ISREG(status.st_mode)}

    def _below(self, top: str) -> Iterator[os.DirEntry[str]]:
        """Yield what is in `top`, or for a new folder below the watched one that folder too."""
        folders, hidden, room = deque[os.DirEntry[str] | None](), deque[os.DirEntry[str]](), MOST_ENTRIES
        if top == self._folder:
            folders.append(None)
        elif self._is_inside(top):
            folders += [entry for entry in listing(os.path.dirname(top), room) if entry.path == top]
        while (folders or hidden) and room > 0:
            folder = (folders or hidden).popleft()
            if folder and (folder.name in (".git", "__pycache__") or folder.path in self._caches):
                continue
            entries = listing(folder.path if folder else top, room)
            if folder and any(entry.name in NOT_THE_PROGRAMS for entry in entries):
                continue
            room -= len(entries)
            yield from [folder] if folder else ()
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                else:
                    (hidden if entry.name.startswith(".") else folders).append(entry)


def listing(folder: str, most: int) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(islice(entries, most))
    return []


@cache
def paths_in(script: bytes) -> list[str]:
    return [os.fsdecode(path) for path in OUTSIDE.findall(script)]


def was_read(path: str, status: os.stat_result) -> bool:
    """Return whether a file may have been read since its last write. Some disks keep no record of that."""
    with suppress(OSError):
        if NO_ATIME and not os.statvfs(path).f_flag & getattr(os, "ST_NOATIME", 0):
            return status.st_atime_ns >= status.st_mtime_ns
    return True


def end(path: str, size: int) -> bytes:
    """Return the bytes of a file that come just before the position `size`, without marking it as read."""
    for flags in (NO_ATIME, 0):  # only its owner may do that
        with suppress(OSError), open(os.open(path, os.O_RDONLY | flags), "rb") as file:
            file.seek(max(0, size - END_BYTES))
            return file.read(min(size, END_BYTES))
    return b""
