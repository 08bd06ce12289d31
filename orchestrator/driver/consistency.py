"""Keeping trials from other code, other libraries or other hardware out of one estimate."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping

from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.trial import versions

REMEDY = "Use a new --out, or pass --allow-changes to mix old and new trials"


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return ", ".join(f"{name} {old[name]} → {new[name]}" for name in names)


class Consistency:
    def __init__(self, earlier: Iterable[Trial], allow_changes: bool) -> None:
        self.hardware: dict[str, str] = {}  # by kind of trial
        self._allow_changes = allow_changes
        self._versions: dict[str, dict[str, str]] = defaultdict(dict)  # by environment
        self._last: Trial | None = None
        for trial in earlier:
            self.accept(trial)

    def accept(self, trial: Trial) -> None:
        """Take note of a trial that counts."""
        if trial.status not in (Status.OK, Status.OOM):
            return
        if trial.hardware:
            self.hardware[trial.kind] = trial.hardware
        if trial.status is Status.OK:
            self._versions[trial.environment] |= trial.versions
            self._last = trial

    def changed_libraries(self) -> str:
        """Return how this interpreter's libraries differ from those of the last trial, if it ran here."""
        if not self._last or self._last.columns["trial__host"] != socket.gethostname():
            return ""
        return changed(self._versions[self._last.environment], versions.installed())

    def conflict(self, trial: Trial) -> str | None:
        """Why a new trial cannot stand beside the others."""
        if trial.hardware and (model := self.hardware.get(trial.kind, trial.hardware)) != trial.hardware:
            return f"it is a {trial.hardware}, and this run's trials ran on a {model}"
        if not self._allow_changes and (
            changes := changed(self._versions[trial.environment], trial.versions)
        ):
            return f"its libraries differ from those of this run's trials ({changes}). {REMEDY}"
        return None
