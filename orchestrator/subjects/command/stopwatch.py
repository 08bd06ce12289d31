"""Timing a program whose output nobody reads, with as little as possible between the clock and it."""

import fcntl
import os
import shutil
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from orchestrator.measure.recorder import recorder
from orchestrator.subjects.command.child import DRAIN_S, Ended

PIPE_BYTES, KEPT_BYTES = 2**20, 2**12
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Sink(threading.Thread):
    """A pipe that keeps only its last lines. On /dev/null, programs such as grep would skip their work."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._reader, self.writer = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._last = b""
        self.start()

    def run(self) -> None:
        chunk = memoryview(bytearray(PIPE_BYTES))
        with open(self._reader, "rb", buffering=0) as pipe:
            while size := pipe.readinto(chunk):
                self._last = self._last[-KEPT_BYTES:] + chunk[max(0, size - KEPT_BYTES - 1) : size]

    def last_lines(self) -> bytes:
        os.close(self.writer)
        self.join(DRAIN_S)
        last = self._last
        # Half a line could hold half a secret.
        return last if len(last) <= KEPT_BYTES else last[-KEPT_BYTES:].partition(b"\n")[2]


def run(words: Sequence[str], folder: str, env: Mapping[str, str], name: str, seconds: float) -> Ended:
    """Run a program again and again for that long, at least once, and keep its times as the series `name`.

    The result has their mean. Of three or more the first is left out, as it warms up this process.
    """
    os.chdir(folder)
    if not (program := shutil.which(words[0], path=env.get("PATH"))):
        raise FileNotFoundError(f"{words[0]} is not a program that can be run here")
    streams = Sink(), Sink()
    actions = [(os.POSIX_SPAWN_DUP2, sink.writer, fd) for fd, sink in enumerate(streams, 1)]
    variables = {os.fsencode(key): os.fsencode(text) for key, text in env.items()}
    times: list[float] = []
    status, until = 0, time.perf_counter() + seconds
    while not times or (not status and time.perf_counter() < until):
        began = time.perf_counter()
        pid = os.posix_spawn(program, [*words], variables, file_actions=actions, setsigdef=IGNORED_BY_PYTHON)
        status = os.waitpid(pid, 0)[1]
        times.append(time.perf_counter() - began)
    stdout, stderr = (sink.last_lines() for sink in streams)
    os.write(1, stdout)
    os.write(2, stderr)
    counted = times[1:] if len(times) > 2 else times
    recorder.add(name, None, *counted)
    return Ended(os.waitstatus_to_exitcode(status), fmean(counted), stdout * bool(status), stderr, False)
