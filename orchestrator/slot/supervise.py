"""Supervising one process: its deadline, its output, its telemetry and how it ended."""

import os
import selectors
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.secrets import Secrets
from orchestrator.model.status import Status
from orchestrator.slot.launcher import IMPORT_LIMIT_S, Launcher, LauncherDied, Stopped
from orchestrator.trial import wire
from orchestrator.trial.process_tree import DUMP_STACK

POLL_S = 0.1
STACK_DUMP_S = 0.5
UNKILLABLE_S = 60  # a process stuck in the GPU's driver survives SIGKILL
HEAD, TAIL = 256 * 2**10, 768 * 2**10
LATEST = 16 * 2**10  # what can be seen while it runs


class Log:
    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if (extra := len(self._data) - HEAD - TAIL) > 4 * TAIL:  # not at every chunk: it moves the tail
            self._trim(extra)

    def _trim(self, count: int) -> None:
        del self._data[HEAD : HEAD + count]
        self._dropped += count

    def latest(self, secrets: Secrets) -> bytes:
        """Return the end of the output so far. Another thread may be adding to it."""
        # With room for a secret that the cut would split.
        return secrets.mask_so_far(bytes(self._data[-LATEST - secrets.longest :]))[-LATEST:]

    def read(self, secrets: Secrets) -> bytes:
        self._trim(max(0, len(self._data) - HEAD - TAIL))
        if not self._dropped:
            return secrets.mask_output(bytes(self._data))
        # A secret that the cut has split would not be recognised, so the edges go too.
        margin = secrets.longest
        head, tail = (
            secrets.mask_output(bytes(self._data[:HEAD])),
            secrets.mask_output(bytes(self._data[HEAD:])),
        )
        note = f"\n[{self._dropped + 2 * margin:,} bytes left out]\n".encode()
        return head[: HEAD - margin] + note + tail[margin:]


class Observer:
    """Looks at a running process. This one sees nothing."""

    def started(self, pid: int) -> None:
        """Called when it has been forked, before it is told what to do."""

    def poll(self) -> None:
        """Called ten times a second, and once more when the task has returned."""

    def printed(self, chunk: bytes) -> None:
        """Called with each piece of its output."""

    def returned(self) -> None:
        """Called when the task has returned, while its processes are still there."""

    def answer(self, topic: str, value: Any) -> Any:
        """Called for what `measure` asks."""


@dataclass
class Ending:
    pid: int | None = None
    result: dict[str, Any] | None = None  # what the process itself reported
    exit: dict[str, Any] | None = None  # what its launcher saw; None if that was lost
    timed_out: bool = False
    log: Log = field(default_factory=Log)
    ended_at: float = 0.0  # of a rank, by the wall clock

    @property
    def killed(self) -> bool:
        """Whether something outside ended it, which says nothing about the config."""
        if self.result or self.timed_out:
            return bool(self.result and self.result.get("was_killed"))  # as one of its ranks may have been
        return not self.exit or (-self.exit["exit_code"] in (signal.SIGKILL, signal.SIGTERM) and not self.oom)

    @property
    def oom(self) -> bool:
        return bool(self.exit and self.exit["exit_code"] == -signal.SIGKILL and self.exit["oom_killed"])

    @property
    def warning(self) -> str | None:
        if self.result and self.exit and self.exit["exit_code"]:
            return (
                "its threads, processes or exit handlers did not finish after the task returned (see its log)"
            )
        return None

    def outcome(self, timeout: float | None) -> tuple[Status, str | None]:
        """The status and the message."""
        if self.result:
            return Status(self.result["status"]), self.result.get("error")
        if self.timed_out:
            return Status.TIMEOUT, f"killed after {timeout or IMPORT_LIMIT_S:g} s"
        if not self.exit:
            return Status.CRASHED, "its launcher died"
        if self.oom:
            return Status.OOM, "killed by the kernel: out of host memory"
        if (code := self.exit["exit_code"]) < 0:
            name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
            return Status.CRASHED, f"killed by {name} ({signal.strsignal(-code)})"
        return Status.CRASHED, f"exited with status {code} before the task returned"


def supervise(
    launcher: Launcher,
    request: dict[str, Any],
    timeout: float | None,
    observer: Observer,
    stop: threading.Event,
    ending: Ending | None = None,
) -> Ending:
    """Run one request to its end. Another thread can pass `ending` in, to read it meanwhile."""
    ending = ending or Ending()
    (channel, their_channel), (output, their_output) = socket.socketpair(), os.pipe()
    channel.settimeout(UNKILLABLE_S)
    os.set_blocking(output, False)
    try:
        with their_channel, open(their_output, "wb"):
            launcher.send({}, (their_output, their_channel.fileno()))
        ending.pid = pid = launcher.receive()["pid"]
        observer.started(pid)
        with suppress(OSError):  # already dead: the launcher will say how
            wire.send(channel, request | {"setup": launcher.spawn_reason and launcher.setup})
        watch(launcher, channel, output, ending, timeout, observer, stop)
    except LauncherDied:
        ending.result = None  # whatever ended the launcher may have told the task to stop early
    finally:
        with suppress(BlockingIOError):
            read_output(output, ending, observer)
        os.close(output)
        channel.close()
    return ending


def read_output(output: int, ending: Ending, observer: Observer) -> bool:
    """Pass on what the process has printed. Return False at the end of its output."""
    chunk = os.read(output, 2**20)
    ending.log.add(chunk)
    observer.printed(chunk)
    return bool(chunk)


def watch(
    launcher: Launcher,
    channel: socket.socket,
    output: int,
    ending: Ending,
    timeout: float | None,
    observer: Observer,
    stop: threading.Event,
) -> None:
    # The timeout starts with the task, so that a spawned trial's imports do not count against it.
    deadline, next_poll = time.monotonic() + IMPORT_LIMIT_S, time.monotonic() + POLL_S
    escalation = [(DUMP_STACK, STACK_DUMP_S), (signal.SIGKILL, UNKILLABLE_S)]
    with selectors.DefaultSelector() as selector:
        for source in (channel, output, launcher.channel):
            selector.register(source, selectors.EVENT_READ)
        while not stop.is_set():
            ready = {
                key.fileobj for key, _ in selector.select(max(0, min(deadline, next_poll) - time.monotonic()))
            }
            if output in ready and not read_output(output, ending, observer):
                selector.unregister(output)
            if channel in ready:
                message = wire.receive(channel)
                if message and "started" in message:
                    deadline = time.monotonic() + (timeout or float("inf"))
                    continue
                if message and "ask" in message:
                    with suppress(OSError):
                        wire.send(channel, {"answer": observer.answer(message["ask"], message["value"])})
                else:
                    selector.unregister(channel)
                    if message and not ending.timed_out:
                        ending.result, deadline = message["result"], time.monotonic() + UNKILLABLE_S
                        observer.poll()
                        observer.returned()
                    channel.close()
            elif launcher.channel in ready:
                ending.exit = launcher.receive()
                return
            if time.monotonic() >= next_poll:
                observer.poll()
                next_poll = time.monotonic() + POLL_S
            if time.monotonic() >= deadline:
                ending.timed_out = True
                if not escalation or not ending.pid:
                    return
                number, patience = escalation.pop(0)
                with suppress(ProcessLookupError):
                    os.kill(ending.pid, number)
                deadline = time.monotonic() + patience
    raise Stopped
