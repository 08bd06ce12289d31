"""Which files change in a command's folder while it runs."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

MOST_ENTRIES = 2000  # the shallowest are looked at
MOST_LOGS = 50  # the newest files, of which the end is kept to tell an append from a rewrite
END_BYTES = 256
NOT_THE_PROGRAMS = {"pyvenv.cfg", "journal.jsonl", "run.json"}  # these mark an environment or a run folder


class FolderWatch:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._before = dict(files(folder))
        newest = sorted(self._before, key=lambda path: self._before[path].st_mtime_ns)[-MOST_LOGS:]
        self._ends = {path: end(path, self._before[path].st_size) for path in newest}

    def written(self) -> dict[str, int]:
        """Return the time of each file that was made or rewritten. A log that has only grown is left out."""
        found = {}
        for path, now in files(self._folder):
            if before := self._before.get(path):
                has_grown = now.st_ino == before.st_ino and now.st_size > before.st_size
                is_appended = has_grown and end(path, before.st_size) == self._ends.get(path)
                if now.st_mtime_ns == before.st_mtime_ns or is_appended:
                    continue
            found[os.path.relpath(path, self._folder)] = now.st_mtime_ns
        return found


def files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    folders, room = deque([top]), MOST_ENTRIES
    while folders and room > 0:
        folder = folders.popleft()
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry, _ in zip(listing, range(room), strict=False)]
        if folder != top and any(entry.name in NOT_THE_PROGRAMS for entry in entries):
            continue
        room -= len(entries)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.is_file():
                    yield entry.path, entry.stat()


def end(path: str, size: int) -> bytes:
    """Return the bytes of a file that come just before the position `size`."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, size - END_BYTES))
        return file.read(min(size, END_BYTES))
    return b""
