"""The slot's handle on one launcher process."""

import copy
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.plan.source import Source
from orchestrator.slot import cold
from orchestrator.slot.code_copy import CodeCopy
from orchestrator.slot.host import kill_trial
from orchestrator.trial import wire
from orchestrator.trial.launcher import command

IMPORT_LIMIT_S = 900
HANDLES = ("channel", "_lifeline", "_output")  # a launcher's attributes that are open files
BRANCHING = threading.Lock()  # the threads that use a launcher's branches share its channel and its files


class CannotImport(Exception):
    """The task cannot be loaded in this interpreter."""


class LauncherDied(Exception):
    """The launcher ended without being asked to."""


class Stopped(Exception):
    """The slot is shutting down."""


class Launcher:
    """It forks trials if `spawn_reason` is None, and else has imported nothing and spawns them."""

    def __init__(
        self,
        source: Source,
        python: str,
        env: dict[str, str],
        cwd: str,
        spawn_reason: str | None,
        is_cold: bool = False,
    ) -> None:
        self.source, self.spawn_reason = source, spawn_reason
        self.scratch = Path(tempfile.mkdtemp(prefix="raysweep-"))
        self.cold_variables = cold.variables(self.scratch, env) if is_cold else {}
        if is_cold:
            cold.empty(self.scratch)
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
                    env=env | self.cold_variables,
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
        self.send({"setup": None if spawn_reason else self.setup})  # its imports begin

    @contextmanager
    def detached(self) -> Iterator[tuple[dict[str, Any], list[int]]]:
        """Yield what another process needs to take this launcher over, and then let go without ending it."""
        handles = [getattr(self, name) for name in HANDLES]
        try:
            state = {name: value for name, value in vars(self).items() if name not in HANDLES}
            yield state, [handle.fileno() for handle in handles]
        finally:
            for handle in handles:
                handle.close()

    @classmethod
    def attached(cls, state: dict[str, Any], fds: list[int]) -> "Launcher":
        """Take over a launcher from what `detached` gave."""
        for fd in fds:
            os.set_inheritable(fd, False)
        handles = socket.socket(fileno=fds[0]), socket.socket(fileno=fds[1]), os.fdopen(fds[2], "r+b")
        launcher = cls.__new__(cls)
        vars(launcher).update(state, **dict(zip(HANDLES, handles, strict=True)))
        return launcher

    def _unpack(self) -> dict[str, Any]:
        (self.scratch / "engine").mkdir()
        (self.scratch / "engine" / "orchestrator").symlink_to(Path(__file__).parents[1])
        # Where the user's folder is at hand it is used, so that data beside the sweep file is found too.
        home = Path(self.source.home)
        self._copies = [CodeCopy(self.scratch / "packages", self.source.packages, None)]
        if not self._original:
            at_hand = home if home.is_dir() else None
            home = self.scratch / "beside"
            self._copies.append(CodeCopy(home, self.source.beside, at_hand))
        home /= self.source.within
        return {
            "path": [str(home), str(self.scratch / "packages")],
            "engine": str(self.scratch / "engine"),
            "task": self.source.task,
            "prepare": self.source.prepare,
            "preload": self.source.preload,
            "argv": self.source.argv,
            "settings": self.source.settings,
        }

    def load(self, stop: threading.Event) -> str | None:
        """Wait for the imports. Returns the reason if forking has become unsafe."""
        deadline = time.monotonic() + IMPORT_LIMIT_S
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

    @contextmanager
    def branch(self) -> Iterator["Launcher"]:
        """Yield a fork of this launcher, for one more process at a time. This one must run none meanwhile."""
        branch = copy.copy(self)
        branch.channel, theirs = socket.socketpair()
        with branch.channel, tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as own:
            with theirs, BRANCHING:
                self.send({"branch": True}, (theirs.fileno(),))
                branch.pid, branch.scratch = self.receive()["pid"], Path(own)
            try:
                yield branch
            except BaseException:
                kill_trial(branch.pid)
                raise

    def artifacts(self, role: str) -> Path:
        return self.scratch / f"artifacts-{role}"

    def usable(self) -> bool:
        """False if it has died, or the user has edited the files that it would go on importing from."""
        return not self.dies_within(0) and not self.source_was_edited()

    def dies_within(self, seconds: float) -> bool:
        """Return whether it has died, or does so in that time. No trial may be running."""
        with BRANCHING:
            return bool(select.select([self.channel], [], [], seconds)[0])

    def source_was_edited(self) -> bool:
        return self._original and not is_unchanged(self.source)

    def keep_outputs(self) -> str | None:
        """Move what trials wrote beside a copy of the code to the user's folder, or return a warning."""
        with BRANCHING:
            lost = [name for one in self._copies for name in one.bring_home()]
        if not lost:
            return None
        return (
            f"it wrote {lost[0]} into a temporary copy of its code's folder. "
            "To keep a file, write it to measure.artifact() or {trial__dir}"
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


def is_unchanged(source: Source) -> bool:
    try:
        files = source.beside.items()
        return os.path.isdir(source.home) and all(
            Path(source.home, n).read_bytes() == data for n, data in files
        )
    except OSError:
        return False
