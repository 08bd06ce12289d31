"""Running the program: its wall time, its output, and how it ended."""

import faulthandler
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

KEPT_BYTES = 16 * 2**20  # of the start of each stream, and as many of its end
DRAIN_S = 1.0  # a process that the program left behind may hold its streams open


class Tee(threading.Thread):
    """Copies a stream to the trial's log. It parses nothing, as it shares its cores with the program."""

    def __init__(self, stream: IO[bytes] | None, log: int | None) -> None:
        super().__init__(daemon=True)
        assert stream
        self._stream, self._log = stream, log
        self._head, self._tail = bytearray(), deque[bytes]()
        self.is_cut = False
        self.start()

    def run(self) -> None:
        size = 0
        with self._stream, open(self._log or os.devnull, "wb", closefd=not self._log) as log:
            while chunk := os.read(self._stream.fileno(), 2**16):
                if len(self._head) < KEPT_BYTES:
                    self._head += chunk
                else:
                    self._tail.append(chunk)
                    size += len(chunk)
                    while size > KEPT_BYTES:
                        size, self.is_cut = size - len(self._tail.popleft()), True
                log.write(chunk)
                log.flush()

    def kept(self) -> bytes:
        self.join(DRAIN_S)
        head, tail = bytes(self._head), b"".join(self._tail.copy())
        if self.is_cut:  # half a line could hold half a number
            return head[: head.rfind(b"\n") + 1] + tail.partition(b"\n")[2]
        return head + tail


@dataclass(frozen=True)
class Ended:
    code: int
    seconds: float
    stdout: bytes
    stderr: bytes
    is_cut: bool  # whether a stream has lost its middle


def run(
    words: Sequence[str], folder: str, env: Mapping[str, str] | None = None, logs_stdout: bool = True
) -> Ended:
    began = time.perf_counter()
    process = subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    out, err = Tee(process.stdout, 1 if logs_stdout else None), Tee(process.stderr, 2)
    code = process.wait()
    return Ended(code, time.perf_counter() - began, out.kept(), err.kept(), out.is_cut or err.is_cut)


def die_of(number: int) -> None:
    """End as the program did, so that the supervisor can tell a crash from a kill."""
    faulthandler.disable()
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
