"""The slot's handle on one launcher process."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.plan.source import Source
from orchestrator.trial import wire
from orchestrator.trial.launcher import command

IMPORT_LIMIT_S = 900


class CannotImport(Exception):
    """The task cannot be loaded in this interpreter."""


class LauncherDied(Exception):
    """The launcher ended without being asked to."""


class Stopped(Exception):
    """The slot is shutting down."""


class Launcher:
    """It forks trials if `spawn_reason` is None, and else has imported nothing and spawns them."""

    def __init__(
        self, source: Source, python: str, env: dict[str, str], cwd: str, spawn_reason: str | None
    ) -> None:
        self.source, self.spawn_reason = source, spawn_reason
        self.scratch = Path(tempfile.mkdtemp(prefix="raysweep-"))
        self._original = is_unchanged(source)
        self.setup = self._unpack()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.channel, theirs = socket.socketpair()
        self._lifeline, watched = socket.socketpair()
        fds = (theirs.fileno(), watched.fileno())
        try:
            with theirs, watched:
                subprocess.run(
                    command(
                        os.path.expanduser(python),
                        str(self.scratch / "engine"),
                        "launcher",
                        *fds,
                        str(self.scratch),
                    ),
                    pass_fds=fds,
                    env=env,
                    cwd=cwd if os.path.isdir(cwd) else self.setup["path"][0],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    start_new_session=True,
                    check=True,
                )
        except (OSError, subprocess.CalledProcessError) as error:
            reason = error.strerror if isinstance(error, OSError) else self.output()
            self.close()
            if getattr(error, "returncode", 0) < 0:
                raise LauncherDied(reason) from None
            raise CannotImport(f"cannot start the interpreter {python}: {reason}") from None

    def _unpack(self) -> dict[str, Any]:
        (self.scratch / "engine").mkdir()
        (self.scratch / "engine" / "orchestrator").symlink_to(Path(__file__).parents[1])
        # Where the user's folder is at hand it is used, so that data beside the sweep file is found too.
        copies = {"beside": {} if self._original else self.source.beside, "packages": self.source.packages}
        for folder, files in copies.items():
            (self.scratch / folder).mkdir()
            for name, content in files.items():
                (self.scratch / folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.scratch / folder / name).write_bytes(content)
                (self.scratch / folder / name).chmod(0o700)  # it may be a command's program
        if not self._original:
            link_the_rest(Path(self.source.home), self.scratch / "beside")
        home = self.source.home if self._original else str(self.scratch / "beside")
        return {
            "path": [home, str(self.scratch / "packages")],
            "task": self.source.task,
            "prepare": self.source.prepare,
            "preload": self.source.preload,
        }

    def load(self, stop: threading.Event) -> str | None:
        """Wait for the imports. Returns the reason if forking has become unsafe."""
        deadline = time.monotonic() + IMPORT_LIMIT_S
        self.send({"setup": None if self.spawn_reason else self.setup})
        while not select.select([self.channel], [], [], 0.1)[0]:
            if stop.is_set():
                raise Stopped
            if time.monotonic() > deadline:
                raise CannotImport(f"importing the task took more than {IMPORT_LIMIT_S} s")
        reply = self.receive()
        if "error" in reply:
            raise CannotImport(f"cannot import the task: {reply['error']}")
        self.pid: int = reply["launcher"]
        return reply["hazard"]

    def usable(self) -> bool:
        """False if it has died, or the user has edited the files that it would go on importing from."""
        return not select.select([self.channel], [], [], 0)[0] and (
            not self._original or is_unchanged(self.source)
        )

    def send(self, message: dict[str, Any], fds: tuple[int, ...] = ()) -> None:
        try:
            wire.send(self.channel, message, fds)
        except OSError:
            raise LauncherDied(self.output()) from None

    def receive(self) -> dict[str, Any]:
        if (message := wire.receive(self.channel)) is None:
            raise LauncherDied(self.output())
        return message

    def output(self) -> str:
        """The last line that it printed."""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 4096))
        return self._output.read().decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        """End it and all its descendants. The watchdog keeps its end of the lifeline until that is done."""
        self._lifeline.shutdown(socket.SHUT_WR)
        select.select([self._lifeline], [], [], 30)
        for handle in (self._lifeline, self.channel, self._output):
            handle.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def link_the_rest(home: Path, copy: Path) -> None:
    """Data in the user's folder stays at hand when its code was edited during the sweep."""
    with suppress(OSError):
        for entry in home.iterdir():
            if not (copy / entry.name).exists():
                if entry.name != "__pycache__":
                    (copy / entry.name).symlink_to(entry)
            elif entry.is_dir():
                link_the_rest(entry, copy / entry.name)


def is_unchanged(source: Source) -> bool:
    try:
        files = source.beside.items()
        return os.path.isdir(source.home) and all(
            Path(source.home, n).read_bytes() == data for n, data in files
        )
    except OSError:
        return False
