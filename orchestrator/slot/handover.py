"""Handing a launcher from the driver, which started it early, to the slot that needs it."""

import base64
import pickle
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from orchestrator.model.scratch import scratch_folder
from orchestrator.slot.launcher import Launcher
from orchestrator.trial import wire

PATIENCE_S = 60


class EarlyLaunchers:
    """Keeps launchers until slots on this machine fetch them from `address`.

    A launcher's *signature* says how it was started, so a slot gets only one like its own.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Launcher]] = []
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        folder = self._cleanup.enter_context(scratch_folder("raysweep-", "launchers"))
        self.address = str(Path(folder, "launchers"))
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(self.address)
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def add(self, signature: str, launcher: Launcher) -> None:
        with self._lock:
            self._waiting.append((signature, launcher))

    def close(self) -> None:
        """End the launchers that nobody fetched."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._end_all()
        self._cleanup.close()

    def _serve(self) -> None:
        with suppress(OSError):  # it was closed
            while True:
                with self._listener.accept()[0] as connection:
                    if request := wire.receive(connection):
                        self._answer(connection, request["signature"])

    def _answer(self, connection: socket.socket, signature: str) -> None:
        with self._lock:
            entry = next((entry for entry in self._waiting if entry[0] == signature), None)
            if entry:
                self._waiting.remove(entry)
        if not entry:
            self._end_all()  # the guess was wrong, and their imports must not disturb a trial
            wire.send(connection, {})
            return
        with entry[1].detached() as (state, fds):
            wire.send(connection, {"state": base64.b64encode(pickle.dumps(state)).decode()}, fds)

    def _end_all(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, []
        for _, launcher in waiting:
            launcher.close()


def fetch(address: str, signature: str) -> Launcher | None:
    """Return a launcher that the driver has started with this signature, if it has one left."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE_S)
            connection.connect(address)
            wire.send(connection, {"signature": signature})
            reply = wire.receive(connection)
    except OSError:
        return None
    return Launcher.attached(pickle.loads(base64.b64decode(reply["state"])), reply["fds"]) if reply else None
