"""A node's leader in a trial with ranks: it forks the node's ranks, and ends them all if one fails.

To the slot it is the trial's process. To each rank it is the slot.
"""

import math
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.measure import outputs
from orchestrator.measure.team import Connection, Meeting
from orchestrator.model.status import Status
from orchestrator.trial import rank, shutdown, wire
from orchestrator.trial.hub import Hub
from orchestrator.trial.process_tree import DUMP_STACK

MEETING_S = 120  # for all nodes to be there
GRACE_S = 0.5  # after a failure, for the rank that caused it to be heard too
POLL_S = 0.02


def lead(channel: socket.socket, request: dict[str, Any], main: Callable[[int], NoReturn]) -> NoReturn:
    """Run this node's ranks. `main` serves a rank's request on a file descriptor."""
    try:
        leader = Leader(channel, request, main)
    except OSError as error:
        host = request["ranks"]["meeting"]["host"]
        message = f"the trial's nodes could not meet at {host}: {error}"
        wire.send(channel, {"result": {"status": Status.ERROR, "error": message}})
        os._exit(0)
    is_good = leader.watch()
    if not is_good:
        leader.signal_all(signal.SIGKILL)
        leader.wait_for_exits()
    wire.send(channel, {"result": {"status": Status.OK, "ranks": [one.report() for one in leader.ranks]}})
    channel.recv(1)  # the ranks stay on their GPUs until the slot has taken its last reading
    leader.wait_for_exits()
    is_cut_short = is_good and any(one.exit and one.exit["exit_code"] for one in leader.ranks)
    os._exit(shutdown.CUT_SHORT if is_cut_short else 0)


def connect(meeting: Meeting) -> Connection:
    """Connect to the hub, which may not be there yet."""
    deadline = time.monotonic() + MEETING_S
    while True:
        try:
            line = Connection(socket.create_connection((meeting.host, meeting.port), MEETING_S))
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_S)
        else:
            line.send(token=meeting.token)
            return line


class Leader:
    def __init__(
        self, channel: socket.socket, request: dict[str, Any], main: Callable[[int], NoReturn]
    ) -> None:
        """Meet the other nodes, and fork the ranks."""
        part = request.pop("ranks")
        meeting, layout, node = Meeting(**part["meeting"]), part["layout"], part["node"]
        hub = Hub(meeting, sum(layout)) if node == 0 else None
        self._channel, self._line = channel, connect(meeting)
        ours: list[rank.Closable] = [channel, self._line.connection]
        if hub:
            hub.admit_leaders(len(layout), MEETING_S)
            ours += [hub.listener, *(line.connection for line in hub.leaders)]
        if not self._line.receive():
            raise TimeoutError("a node did not come")

        meeting.announce()
        # Otherwise each rank of a command would start a thread for every CPU that it sees.
        os.environ.setdefault("OMP_NUM_THREADS", str(part["threads"]))
        Path(request["artifacts"]).mkdir(exist_ok=True)
        self.ranks: list[rank.Rank] = []
        for local_rank, cores in enumerate(part["cores"]):
            one = rank.Rank(rank.variables(meeting, layout, node, local_rank), main, [*ours, *self.ranks])
            folder = Path(request["artifacts"], f"rank{one.number}" if one.number else "")
            one.send(request | {"rank": one.number, "cores": cores, "artifacts": str(folder)})
            self.ranks.append(one)
        if hub:
            hub.start()
        signal.signal(DUMP_STACK, lambda *_: self.signal_all(DUMP_STACK))
        self._end_at = math.inf
        self._is_done = False

    def signal_all(self, number: int) -> None:
        for one in self.ranks:
            one.signal(number)

    def watch(self) -> bool:
        """Serve the ranks until those of all nodes have returned, or one has failed. Return which it was."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._line.connection, selectors.EVENT_READ, self._hear_hub)
            for one in self.ranks:
                selector.register(one.output, selectors.EVENT_READ, one.relay_output)
                selector.register(one.channel, selectors.EVENT_READ, lambda one=one: self._hear(one))
            while not self._is_done and time.monotonic() < self._end_at:
                for key, _ in selector.select(POLL_S):
                    if not key.data():
                        selector.unregister(key.fileobj)
                for one in self.ranks:
                    if one.reap() and not one.ended_at:
                        self._ended(one, is_good=False)
        return self._is_done

    def _hear(self, one: rank.Rank) -> bool:
        """Act on a rank's next message. Return whether more may come."""
        message = wire.receive(one.channel)
        if message is None:
            return False
        if "started" in message:
            one.has_started = True
            if all(other.has_started for other in self.ranks):
                wire.send(self._channel, message)
        elif "ask" in message:
            one.send(self._answer(one, message))
        else:
            one.result = message["result"]
            self._ended(one, is_good=message["result"]["status"] == Status.OK)
        return True

    def _answer(self, one: rank.Rank, question: dict[str, Any]) -> dict[str, Any]:
        """Pass a rank's question on to the slot. Only rank 0's progress is shown."""
        if one.number and question["ask"] not in ("energy", outputs.BEGIN, outputs.END):
            return {"answer": None}
        wire.send(self._channel, question)
        return wire.receive(self._channel) or {}

    def _ended(self, one: rank.Rank, is_good: bool) -> None:
        one.note_end()
        with suppress(OSError):  # the hub's loss is heard by itself
            self._line.send(**{"returned" if is_good else "failed": one.number})
        if not is_good:
            self._end_soon()

    def _hear_hub(self) -> bool:
        message = self._line.receive() or {"lost": True}
        self._is_done = "done" in message
        if "lost" in message and self._end_at == math.inf:  # as when another node's time ran out first
            self.signal_all(DUMP_STACK)
        if not self._is_done:
            self._end_soon()
        return "lost" not in message

    def _end_soon(self) -> None:
        self._end_at = min(self._end_at, time.monotonic() + GRACE_S)

    def wait_for_exits(self) -> None:
        """Let the ranks go, and pass on the last of their output."""
        for one in self.ranks:
            one.channel.close()
        while True:
            have_exited = [one.reap() for one in self.ranks]
            for one in 2 * self.ranks:  # the second time gives a last line that has no end
                one.relay_output()
            if all(have_exited):
                return
            time.sleep(0.002)
