"""The journal: one line of JSON for each trial, on disk as soon as the trial has ended."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.model.columns import Row
from orchestrator.model.output import OutputCheck
from orchestrator.model.trial import Exclusion, History, Trial
from orchestrator.store import migrate, schema
from orchestrator.store.schema import JournalLine


def read(path: Path) -> tuple[History, int]:
    """Return the history, and the number of bytes that hold it. A torn last line is ignored."""
    history = History()
    size = 0
    if not path.exists():
        return history, size
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if not line.endswith(b"\n"):
                    break
                apply(schema.load(JournalLine, migrate.line(json.loads(line))), history)
            except (ValueError, TypeError, KeyError):
                if file.read(1):
                    raise BadInput(
                        f"line {number} of {path} is damaged. Delete that line, and its trial will run again"
                    ) from None
                break
            size += len(line)
    return history, size


def apply(line: JournalLine, history: History) -> None:
    """Add one line of the journal to the history."""
    if line.trial:
        history.add(line.trial.compacted(), line.exclusion)
    elif line.check:
        if line.check.trial in history.trials:
            history.checks[line.check.trial] = line.check
    elif line.derived:
        history.derived.values |= line.derived
    elif line.exclusion:
        for trial_id in filter(history.trials.__contains__, line.exclude):
            history.exclude(trial_id, line.exclusion.reason)
    else:
        raise ValueError("the line holds nothing")


class Journal:
    def __init__(self, path: Path, size: int) -> None:
        """Append after the first `size` bytes."""
        self.size = size
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        os.ftruncate(self._fd, size)

    def add(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        self._append(JournalLine(trial=trial, exclusion=exclusion))

    def exclude(self, trials: Iterable[Trial], reason: str) -> None:
        self._append(JournalLine(exclude=[trial.id for trial in trials], exclusion=Exclusion(reason)))

    def check(self, check: OutputCheck) -> None:
        self._append(JournalLine(check=check))

    def derive(self, values: dict[str, Row]) -> None:
        self._append(JournalLine(derived=values))

    def _append(self, entry: JournalLine) -> None:
        line, written = schema.dump(entry) + b"\n", 0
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
