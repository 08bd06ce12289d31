"""How a trial's child processes, forked or spawned, hand their series to the trial: through a file."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

VARIABLE = "RAYSWEEP_TRIAL"


@dataclass(frozen=True)
class Parent:
    """The trial that this process is, or runs under."""

    pid: int
    device: str
    artifacts: str
    is_profiled: bool = False
    shared_seed: int | None = None  # if the sweep has a baseline: the seed that it has too

    @staticmethod
    def inherited() -> "Parent | None":
        text = os.environ.get(VARIABLE)
        return Parent(**json.loads(text)) if text else None

    @property
    def _inbox(self) -> Path:
        return Path(f"{self.artifacts}.inbox")

    def announce(self) -> None:
        """Make this trial known to the processes that it starts."""
        self._inbox.unlink(missing_ok=True)
        os.environ[VARIABLE] = json.dumps(asdict(self))

    def send(self, message: dict[str, Any]) -> None:
        # One unbuffered append, so that lines of several processes do not mix, and a kill loses none.
        with self._inbox.open("ab", buffering=0) as inbox:
            inbox.write(json.dumps(message).encode() + b"\n")

    def received(self) -> Iterator[dict[str, Any]]:
        if self._inbox.exists():
            *lines, _unfinished = self._inbox.read_bytes().split(b"\n")
            self._inbox.unlink()
            yield from map(json.loads, lines)
