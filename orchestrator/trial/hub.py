"""The hub of a trial's ranks, on its first node. Ranks exchange timings there, and nodes how they fare."""

import hmac
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from orchestrator.measure.team import Connection, Meeting

HELLO_S = 5
# How far ahead a common start is set, so that each rank has woken by then.
LEAD_S, LEAD_PER_RANK_S = 300e-6, 50e-6


class Hub:
    def __init__(self, meeting: Meeting, ranks: int) -> None:
        self._token, self._size = meeting.token, ranks
        family = socket.AF_INET6 if ":" in meeting.host else socket.AF_INET
        self.listener = socket.create_server((meeting.host, meeting.port), family=family, backlog=ranks + 64)
        self._lock = threading.Lock()
        self.leaders: list[Connection] = []
        self._waiting: list[tuple[Connection, float]] = []  # the ranks in an exchange, with their values
        self._returned: list[int] = []

    def _accept(self) -> tuple[Connection, dict[str, Any]]:
        """Return the next connection that knows the token, with its first message."""
        while True:
            line = Connection(self.listener.accept()[0])
            line.connection.settimeout(HELLO_S)
            hello = line.receive() or {}
            if hmac.compare_digest(ascii(hello.get("token")), ascii(self._token)):
                line.connection.settimeout(None)
                return line, hello
            line.connection.close()

    def admit_leaders(self, count: int, seconds: float) -> None:
        """Wait until every node is there, and tell them to begin."""
        self.listener.settimeout(seconds)
        self.leaders = [self._accept()[0] for _ in range(count)]
        self.listener.settimeout(None)
        self._tell_leaders(begin=True)

    def start(self) -> None:
        """Serve in threads from now on. Call it once the ranks are forked."""
        for line in self.leaders:
            threading.Thread(target=self._serve_leader, args=[line], daemon=True).start()
        threading.Thread(target=self._admit_ranks, daemon=True).start()

    def _admit_ranks(self) -> None:
        while True:
            threading.Thread(target=self._serve_rank, args=[self._accept()[0]], daemon=True).start()

    def _serve_rank(self, line: Connection) -> None:
        while message := line.receive():
            with self._lock:
                self._waiting.append((line, message["value"]))
                self._answer_if_possible()

    def _serve_leader(self, line: Connection) -> None:
        while message := line.receive():
            with self._lock:
                if "failed" in message:
                    self._tell_leaders(failed=True)
                    continue
                self._returned.append(message["returned"])
                self._answer_if_possible()
                if len(self._returned) == self._size:
                    self._tell_leaders(done=True)
        with self._lock:
            self._tell_leaders(lost=True)

    def _answer_if_possible(self) -> None:
        now = time.monotonic()
        if self._returned:
            reply: dict[str, float] = {"gone": self._returned[0]}
        elif len(self._waiting) == self._size:
            start = now + LEAD_S + LEAD_PER_RANK_S * self._size
            reply = {"most": max(value for _, value in self._waiting), "now": now, "start": start}
        else:
            return
        for line, _ in self._waiting:
            with suppress(OSError):
                line.send(**reply, sent=time.monotonic())
        self._waiting.clear()

    def _tell_leaders(self, **message: bool) -> None:
        for line in self.leaders:
            with suppress(OSError):
                line.send(**message)
