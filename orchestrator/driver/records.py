"""The run's records: each change goes to the journal and to the ledger together."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.plan.model import Plan
from orchestrator.plan.work import Trial
from orchestrator.steer.ledger import Ledger
from orchestrator.store import journal
from orchestrator.store.folder import Folder


class Records:
    def __init__(self, folder: Folder, plan: Plan, before_first_change: Callable[[], None]) -> None:
        """Nothing is written until the first change, so a refused start leaves the folder as it was."""
        self.folder, self._before_first_change = folder, before_first_change
        earlier, self._size = journal.read(folder.journal)
        self.ledger = Ledger(plan, earlier)
        self._journal: journal.Journal | None = None
        self._earlier_s, self._began = self.ledger.elapsed, time.monotonic()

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
        self.ledger.add(trial)

    def exclude(self, trials: Iterable[Trial], reason: str) -> None:
        if trials := list(trials):
            self._open().exclude(trials, reason)
        for trial in trials:
            self.ledger.exclude(trial, reason)

    def failures(self) -> list[Trial]:
        """The trials that keep a config of this plan from being `ok`."""
        ours = (trial for trial in self.ledger.trials.values() if trial.key in self.ledger.plan.configs)
        return [trial for trial in ours if trial.gave_up or (trial.status != "ok" and not trial.excluded)]

    def merged(self, collected: Iterable[Trial]) -> Ledger:
        """Tune's trials, and the journal's for whatever Tune has not seen or has lost."""
        trials = self.ledger.trials | {trial.id: trial for trial in collected}
        return Ledger(self.ledger.plan, map(replace, trials.values()))

    def close(self) -> None:
        if self._journal:
            self._journal.close()
