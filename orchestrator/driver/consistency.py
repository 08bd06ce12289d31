"""Keeping trials from other code, other libraries or other hardware out of one estimate."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping

from orchestrator.errors import BadInput
from orchestrator.model.config import Config, differing, identity
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.trial import versions

REMEDY = "Use a new --out, or pass --allow-changes to mix old and new trials"


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return ", ".join(f"{name} {old[name]} → {new[name]}" for name in names)


def check_borrowed_ids(earlier: Iterable[Trial], configs: Mapping[str, Config]) -> None:
    """Refuse to count a trial for a config whose id it only borrowed, through the task's `identify`.

    The other way round is what `identify` is for: an old run's trials count for the new default.
    """
    for trial in earlier:
        wanted = configs.get(trial.key, trial.config)
        if wanted != trial.config and identity(wanted) == trial.key:
            was, now = differing(trial.config, wanted)
            raise BadInput(f"this folder's trials ran with {was}, not with {now}. Use a new --out")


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

    def check_resume(self, digest: str, own_interpreter: bool) -> str | None:
        """Refuse changes that can be seen before anything starts. Returns those that are allowed."""
        if not (last := self._last):
            return None
        changes = ["the task's code"] if last.columns["trial__code"] != digest else []
        if own_interpreter and last.columns["trial__host"] == socket.gethostname():
            changes += filter(None, [changed(self._versions[last.environment], versions.installed())])
        if not changes:
            return None
        message = f"changed since this folder's trials ran: {', '.join(changes)}"
        if not self._allow_changes:
            raise BadInput(f"{message}. {REMEDY}")
        return message

    def conflict(self, trial: Trial) -> str | None:
        """Why a new trial cannot stand beside the others."""
        if trial.hardware and (model := self.hardware.get(trial.kind, trial.hardware)) != trial.hardware:
            return f"it is a {trial.hardware}, and this run's trials ran on a {model}"
        if not self._allow_changes and (
            changes := changed(self._versions[trial.environment], trial.versions)
        ):
            return f"its libraries differ from those of this run's trials ({changes}). {REMEDY}"
        return None
