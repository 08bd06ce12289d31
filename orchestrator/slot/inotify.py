"""Counting how often each file of some folders is written. Only Linux tells."""

import ctypes
import os
import select
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

CLOSE_WRITE, OPEN, MOVED_TO, CREATE, OVERFLOW, IS_FOLDER = 0x8, 0x20, 0x80, 0x100, 0x4000, 0x40000000
EVENT = struct.Struct("iIII")  # its watch, kind and cookie, and the length of the name that follows
MOST_FILES = 10_000


class WriteCounter:
    """A write is the closing of a file that was open for writing, or a move onto its name."""

    def __init__(self, folders: Iterable[str], below: Callable[[str], Iterable[os.DirEntry[str]]]) -> None:
        """`below` gives what is to be watched in a folder that is made meanwhile."""
        self.counts: Counter[str] = Counter()
        self.last_ns: dict[str, int] = {}
        self._below, self._libc = below, ctypes.CDLL(None)
        self._folders: dict[int, str] = {}
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        self.is_exact = self._fd >= 0  # a user has only so many watches
        self._is_drained = threading.Event()
        if not self.is_exact:
            return
        for folder in folders:
            self._watch(folder)
        self._stopped, self._stop = os.pipe()
        threading.Thread(target=self._listen, daemon=True).start()

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._stop)
            self._is_drained.wait()

    def _watch(self, folder: str) -> None:
        # The kernel merges equal events that wait in a row, and OPEN keeps two writes apart.
        kinds = CLOSE_WRITE | OPEN | MOVED_TO | CREATE
        watch = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), kinds)
        self._folders[watch] = folder
        self.is_exact &= watch >= 0 or not os.access(folder, os.R_OK)

    def _listen(self) -> None:
        poll = select.poll()
        for fd in (self._fd, self._stopped):
            poll.register(fd, select.POLLIN)
        try:
            while self._stopped not in dict(poll.poll()):
                self._read()
            self._read()
        finally:
            self._is_drained.set()
            os.close(self._stopped)
            os.close(self._fd)  # which takes milliseconds, so no trial waits for it

    def _read(self) -> None:
        events, at = b"", 0
        with suppress(BlockingIOError):
            events = os.read(self._fd, 2**20)
        while at < len(events):
            watch, kind, _, size = EVENT.unpack_from(events, at)
            at += EVENT.size + size
            if kind & OVERFLOW:
                self.is_exact = False
            elif kind & (CLOSE_WRITE | MOVED_TO) or (kind & CREATE and kind & IS_FOLDER):
                path = os.path.join(self._folders[watch], os.fsdecode(events[at - size : at].rstrip(b"\0")))
                (self._enter if kind & IS_FOLDER else self._count)(path)

    def _enter(self, folder: str) -> None:
        for entry in self._below(folder) if len(self._folders) < MOST_FILES else ():
            (self._watch if entry.is_dir(follow_symlinks=False) else self._count)(entry.path)

    def _count(self, path: str) -> None:
        if path in self.counts or len(self.counts) < MOST_FILES:
            self.counts[path] += 1
            self.last_ns[path] = time.time_ns()
