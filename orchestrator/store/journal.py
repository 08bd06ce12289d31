"""The journal: one line of JSON for each trial, on disk as soon as the trial has ended."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.trial import Trial
from orchestrator.store import format1


def read(path: Path) -> tuple[list[Trial], int]:
    """The trials, and the number of bytes that hold them. A torn last line is ignored."""
    trials: dict[str, Trial] = {}
    size = 0
    if not path.exists():
        return [], size
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if not line.endswith(b"\n"):
                    break
                apply(json.loads(line), trials)
            except (ValueError, TypeError, KeyError):
                if file.read(1):
                    raise BadInput(
                        f"line {number} of {path} is damaged. Delete that line, and its trial will run again"
                    ) from None
                break
            size += len(line)
    return list(trials.values()), size


def apply(entry: dict[str, Any], trials: dict[str, Trial]) -> None:
    if "trial" in entry:
        trial = format1.read_trial(entry["trial"])
        trials[trial.id] = trial
        return
    for trial in filter(None, map(trials.get, entry["exclude"])):
        trial.excluded, trial.gave_up = trial.excluded or entry["reason"], False


class Journal:
    def __init__(self, path: Path, size: int) -> None:
        """Append after the first `size` bytes."""
        self.size = size
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        os.ftruncate(self._fd, size)

    def add(self, trial: Trial) -> None:
        self._append({"trial": format1.write_trial(trial)})

    def exclude(self, trials: Iterable[Trial], reason: str) -> None:
        self._append({"exclude": [trial.id for trial in trials], "reason": reason})

    def _append(self, entry: dict[str, Any]) -> None:
        line, written = json.dumps(entry, separators=(",", ":")).encode() + b"\n", 0
        try:
            while written < len(line):
                written += os.pwrite(self._fd, line[written:], self.size + written)
            os.fsync(self._fd)
        except OSError:  # a full disk: leave no half line for the next one to be joined to
            with suppress(OSError):
                os.ftruncate(self._fd, self.size)
            raise
        self.size += written

    def close(self) -> None:
        os.close(self._fd)
