"""What runs on a worker: the server's program, the built-in client, and asking a server about itself."""

import http.client
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from orchestrator.measure.recorder import recorder
from orchestrator.model import constraint, placeholders
from orchestrator.model.placeholders import FOLDER, PORT, SEED
from orchestrator.subjects.command.program import Program
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.settings import is_path
from orchestrator.trial import loading

PROBE_S, RESET_S = 5, 120


class ResetFailed(Exception):
    """The server's caches may still be warm."""


class ServerProgram(Program):
    """It takes the place of the process that calls it."""

    def __call__(self, /, **config: Any) -> NoReturn:
        recorder.artifacts.mkdir(parents=True, exist_ok=True)
        config[FOLDER] = str(recorder.artifacts.resolve())
        # Into a pipe, Python would hold back the line that says that the server is ready.
        env = {"PYTHONUNBUFFERED": "1"} | self.environment(config)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.chdir(loading.home or self.folder)
        words = self.template.arguments(config)
        os.execvpe(words[0], words, env)


@dataclass(frozen=True)
class LoadClient:
    load: Load
    require: str | None
    reset: str | None

    def __call__(self, /, **config: Any) -> Any:
        from orchestrator.subjects.served.load.run import run_load  # only here, as it imports aiohttp

        limits = constraint.parse(self.require, may_name_baseline=True) if self.require else None
        between_loads = partial(reset, self.reset, config[PORT], loading.home) if self.reset else None
        return run_load(self.load.filled(config), config[PORT], config[SEED], limits, between_loads)


def ask(port: int, method: str, path: str, seconds: float) -> int:
    """Return the status of a request. It never goes through a proxy."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        connection.request(method, path)
        return connection.getresponse().status


def probe(port: int, path: str) -> int | None:
    """Return the status that `path` answers with, or None if it does not answer."""
    try:
        return ask(port, "GET", path, PROBE_S)
    except (OSError, http.client.HTTPException):
        return None


def reset(how: str, port: int, folder: str | None, env: Mapping[str, str] | None = None) -> None:
    """POST to the path `how`, or else run it as a command in `folder`."""
    try:
        if is_path(how):
            status = ask(port, "POST", how, RESET_S)
            problem = None if 200 <= status < 300 else f"it answered {status}"
        else:
            words = [placeholders.fill(word, {PORT: port}) for word in shlex.split(how)]
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, timeout=RESET_S)
            last_line = (done.stdout + done.stderr).decode(errors="replace").strip().rpartition("\n")[2]
            problem = f"exit status {done.returncode}: {last_line}" if done.returncode else None
    except (OSError, http.client.HTTPException, subprocess.TimeoutExpired) as error:
        problem = str(error)
    if problem:
        raise ResetFailed(f"the server's reset, {how}, failed: {problem}")
