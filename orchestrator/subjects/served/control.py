"""What runs on a worker: the server's program, the built-in client, and asking a server about itself."""

import http.client
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn
from urllib.parse import urlsplit

from orchestrator.measure.recorder import recorder
from orchestrator.model import constraint, placeholders
from orchestrator.model.placeholders import FOLDER, PORT, SEED
from orchestrator.subjects.command.program import Program
from orchestrator.subjects.served import target
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.settings import is_path
from orchestrator.subjects.served.target import Target
from orchestrator.trial import loading

PROBE_S, FAR_PROBE_S, RESET_S = 5, 30, 120
BUSY_S, RETRY_S = 30, 0.1  # SGLang refuses a reset, with 400, until its last request has ended
LONGEST_ANSWER = 2**16
SAYS_BUSY = re.compile(r"Flush cache failed|Timed out waiting for idle")  # which curl prints, with status 0
SAYS_FAILED = re.compile(
    r"""["'](success|ok)["']\s*:\s*["']?false["']?|["']status["']\s*:\s*["'](error|fail\w*)["']"""
    r'|"detail"\s*:\s*"(Not Found|Method Not Allowed)"',
    re.IGNORECASE,
)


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
    first_window: int = 0  # of a trace, so that each run has other windows

    def __call__(self, /, **config: Any) -> Any:
        from orchestrator.subjects.served.load.run import run_load  # only here, as it imports aiohttp

        limits = constraint.parse(self.require, may_name_baseline=True) if self.require else None
        load, given = self.load.filled(config), Target(**config[target.ARGUMENT])
        server = replace(given, window=target.window_of(self.first_window, given.window))
        clear = (
            partial(reset, self.reset, server.url, loading.home, key=load.api_key()) if self.reset else None
        )
        return run_load(load, server, config[SEED], limits, clear)


def ask(
    url: str, method: str, path: str, seconds: float, size: int = 0, key: str | None = None
) -> tuple[int, bytes]:
    """Return the status of a request, and up to `size` bytes of its answer. It never goes through a proxy."""
    parts = urlsplit(url)
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(connect(parts.netloc, timeout=seconds)) as connection:
        connection.request(method, parts.path + path, headers=target.key_header(key))
        response = connection.getresponse()
        return response.status, response.read(size)


def probe(url: str, path: str, key: str | None = None) -> int | None:
    """Return the status that `path` answers with, or None if it does not answer."""
    try:
        return ask(url, "GET", path, PROBE_S, key=key)[0]
    except (OSError, http.client.HTTPException):
        return None


def reset(
    how: str, url: str, folder: str | None, env: Mapping[str, str] | None = None, key: str | None = None
) -> None:
    """POST to the path `how`, or else run it as a command in `folder`. A busy server is waited for."""
    deadline = time.monotonic() + BUSY_S
    while True:
        try:
            problem, is_busy = try_reset(how, url, folder, env, key)
        except (OSError, http.client.HTTPException, subprocess.TimeoutExpired) as error:
            problem, is_busy = str(error), False
        if not problem:
            return
        if not is_busy or time.monotonic() > deadline:
            raise ResetFailed(f"the server's reset, {how}, failed: {problem}")
        time.sleep(RETRY_S)


def try_reset(
    how: str, url: str, folder: str | None, env: Mapping[str, str] | None, key: str | None
) -> tuple[str | None, bool]:
    """Return what went wrong, if anything, and whether the server may only be busy."""
    status = None
    if is_path(how):
        status, answer = ask(url, "POST", how, RESET_S, LONGEST_ANSWER, key)
        problem = None if 200 <= status < 300 else f"it answered {status}"
    else:
        words = [placeholders.fill(word, {PORT: target.port_of(url)}) for word in shlex.split(how)]
        done = subprocess.run(words, cwd=folder, env=env, capture_output=True, timeout=RESET_S)
        answer = done.stdout + done.stderr
        last_line = answer.decode(errors="replace").strip().rpartition("\n")[2]
        problem = f"exit status {done.returncode}: {last_line}" if done.returncode else None
    text = answer.decode(errors="replace")
    busy = SAYS_BUSY.search(text)
    if not problem and (said := busy or SAYS_FAILED.search(text)):
        problem = f"it answered {said[0]}"
    return problem, status == 400 or bool(busy)
