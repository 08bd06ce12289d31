"""Running one program of a build. It ends when the slot does, even if that is killed."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments.cache import BuildFailed
from orchestrator.environments.locks import Waiting

KEPT_BYTES = 2**20  # of the end of its output
POLL_S = 0.2
# Runs its arguments, and kills its whole process group once its standard input is closed.
GUARD = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & "$@" </dev/null 3<&-'
NAMES_AN_ERROR = re.compile(r"error\b|×", re.IGNORECASE)


@dataclass(frozen=True)
class Steps:
    """How a slot runs the programs of a build."""

    timeout: float  # of each
    waiting: Waiting
    mask: Callable[[str], str]  # takes secrets out of their output

    def run(self, what: str, words: Sequence[str], folder: Path, env: Mapping[str, str]) -> str:
        """Return its output, or raise `BuildFailed` unless it exits with 0. `what` is as in "building 1a"."""
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                ["/bin/sh", "-c", GUARD, "sh", *words],
                cwd=folder,
                env={**env, "PWD": str(folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ) as process:
                status = self._wait(what, process)
            log.seek(max(0, log.seek(0, os.SEEK_END) - KEPT_BYTES))
            output = self.mask(log.read().decode(errors="replace"))
        if status == 0:
            return output
        if status is None:
            raise BuildFailed(f"{what} took more than {self.timeout:g} s", output)
        raise BuildFailed(f"{what} failed with status {status}: {cause(output)}", output)

    def _wait(self, what: str, process: "subprocess.Popen[bytes]") -> int | None:
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            self.waiting(what)
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_S)
        return None


def cause(output: str) -> str:
    """Return the first line that names an error, or else the last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    return next(filter(NAMES_AN_ERROR.search, lines), lines[-1])[:500]
