"""A rank's line to the other ranks of its trial, by which `measure.time` keeps them in step."""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

VARIABLE = "RAYSWEEP_RANKS"
LONGEST_LINE = 4096


@dataclass(frozen=True)
class Meeting:
    """Where the ranks of a trial find each other: on its first node."""

    host: str
    port: int  # raysweep's own; `master_port` is the task's
    master_port: int
    token: str  # whoever lacks it is not listened to

    def announce(self) -> None:
        """Make it known to this process, and to those that it starts."""
        os.environ[VARIABLE] = json.dumps(asdict(self))


class Connection:
    """Lines of JSON over a TCP connection."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection

    def send(self, **message: Any) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any] | None:
        """Return the next message, or None if there will be no more. It reads nothing beyond that one."""
        line = b""
        try:
            while not line.endswith(b"\n") and len(line) < LONGEST_LINE:
                waiting = self.connection.recv(LONGEST_LINE, socket.MSG_PEEK)
                if not waiting:
                    return None
                line += self.connection.recv(waiting.find(b"\n") + 1 or len(waiting))
            return dict(json.loads(line))
        except (OSError, ValueError, TypeError):
            return None


class Team:
    """Every rank must make the same calls, in the same order."""

    def __init__(self, meeting: Meeting, rank: int, is_on_first_node: bool) -> None:
        self.rank, self._is_on_first_node = rank, is_on_first_node
        self._line = Connection(socket.create_connection((meeting.host, meeting.port)))
        self._line.send(token=meeting.token, rank=rank)
        self._now = 0.0

    def _exchange(self, value: float) -> dict[str, float]:
        self._line.send(value=value)
        reply = self._line.receive()
        if reply is None:
            raise ConnectionResetError("Connection closed by the first rank's node")
        if "gone" in reply:
            raise RuntimeError(
                f"this rank is in measure.time, and rank {reply['gone']} has returned. "
                "Every rank must make the same calls of measure.time"
            )
        self._now = reply["now"]
        return reply

    def most(self, value: float) -> float:
        """Return the largest value that any rank has passed."""
        return self._exchange(value)["most"]

    def start_together(self) -> None:
        """Return at the same moment on every rank. Processes wake at different times, so they then spin."""
        reply = self._exchange(0)
        start = (
            reply["start"] if self._is_on_first_node else time.monotonic() + reply["start"] - reply["sent"]
        )
        while time.monotonic() < start:
            os.sched_yield()

    def now(self) -> float:
        """Return the time of the last exchange, which is the same on every rank."""
        return self._now


def rank() -> int:
    """Return this process's rank in its trial, which is 0 in a trial without ranks."""
    return int(os.environ["RANK"]) if VARIABLE in os.environ else 0


def size() -> int:
    """Return the number of ranks in this process's trial, which is 1 in a trial without ranks."""
    return int(os.environ["WORLD_SIZE"]) if VARIABLE in os.environ else 1


def current() -> Team | None:
    """Return this rank's team, or None unless its trial has several ranks."""
    return joined(os.getpid()) if size() > 1 else None


@cache
def joined(pid: int) -> Team:
    return Team(Meeting(**json.loads(os.environ[VARIABLE])), rank(), os.environ["GROUP_RANK"] == "0")


def own_gpus(visible: int) -> range:
    """Return this process's GPUs among the `visible` ones: all of them, unless it is a rank."""
    if VARIABLE not in os.environ:
        return range(visible)
    each = max(1, visible // int(os.environ["LOCAL_WORLD_SIZE"]))
    first = each * int(os.environ["LOCAL_RANK"])
    return range(first, min(visible, first + each))
