"""The run's writer: each change goes to the journal and to the state together."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.model.plan import Plan
from orchestrator.model.trial import Trial
from orchestrator.results.state import RunState
from orchestrator.store import journal
from orchestrator.store.folder import Folder


class RunWriter:
    def __init__(self, folder: Folder, plan: Plan, before_first_change: Callable[[], None]) -> None:
        """Nothing is written until the first change, so a refused start leaves the folder as it was."""
        self.folder, self._before_first_change = folder, before_first_change
        earlier, self._size = journal.read(folder.journal)
        self.state = RunState(plan, earlier)
        self._journal: journal.Journal | None = None
        self._earlier_s, self._began = self.state.elapsed, time.monotonic()

    @property
    def changed(self) -> bool:
        return self._journal is not None

    def _open(self) -> journal.Journal:
        if not self._journal:
            self._before_first_change()
            self._journal = journal.Journal(self.folder.journal, self._size)
        return self._journal

    def add(self, trial: Trial, log: bytes = b"", artifacts: dict[str, bytes] | None = None) -> None:
        trial.elapsed = self._earlier_s + time.monotonic() - self._began
        lines = self._open()
        self.folder.keep(trial, log, artifacts or {})
        lines.add(trial)
        self.state.add(trial)

    def exclude(self, trials: Iterable[Trial], reason: str) -> None:
        if trials := list(trials):
            self._open().exclude(trials, reason)
        for trial in trials:
            self.state.exclude(trial, reason)

    def failures(self) -> list[Trial]:
        """The trials that keep a config of this plan from being `ok`."""
        ours = (trial for trial in self.state.trials.values() if trial.key in self.state.plan.configs)
        return [trial for trial in ours if trial.gave_up or (trial.status != "ok" and not trial.excluded)]

    def merged(self, collected: Iterable[Trial]) -> RunState:
        """Tune's trials, and the journal's for whatever Tune has not seen or has lost."""
        trials = self.state.trials | {trial.id: trial for trial in collected}
        return RunState(self.state.plan, map(replace, trials.values()))

    def close(self) -> None:
        if self._journal:
            self._journal.close()
