"""Recording a running sweep: each change goes to the journal and to the run's state together."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from orchestrator.model.output import OutputCheck
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Exclusion, Trial
from orchestrator.plan.recipe import Recipe
from orchestrator.results.state import RunState
from orchestrator.store import journal
from orchestrator.store.folder import Folder


class RunWriter:
    """Nothing is written until the first change, so a refused start leaves the folder as it was."""

    def __init__(
        self,
        folder: Folder,
        plan: Plan,
        write_plan: Callable[[Plan], None],
        recipe: Recipe | None = None,
        began: float | None = None,
    ) -> None:
        """With a `recipe`, each trial is saved with what it ran with. `began` is by `time.monotonic`."""
        earlier, self._size = journal.read(folder.journal)
        self.folder, self._recipe = folder, recipe
        self.state = RunState(plan, earlier)
        self._write_plan = write_plan
        self.after_trial: Callable[[], None] = lambda: None  # what it derives is saved with the trial
        self._journal: journal.Journal | None = None
        zero = (began or time.monotonic()) - self.state.elapsed
        self.state.clock = lambda: time.monotonic() - zero

    @property
    def changed(self) -> bool:
        return self._journal is not None

    def _open(self) -> journal.Journal:
        if not self._journal:
            self._write_plan(self.state.plan)
            self._journal = journal.Journal(self.folder.journal, self._size)
        return self._journal

    def adopt(self, plan: Plan) -> None:
        self.state.plan = plan
        self._write_plan(plan)

    def add(
        self,
        trial: Trial,
        exclusion: Exclusion | None = None,
        log: bytes = b"",
        artifacts: dict[str, bytes] | None = None,
    ) -> Trial:
        """Save a trial and its files. Return it as it was saved, with their paths and the time."""
        lines = self._open()
        paths = self.folder.keep(trial.id, log, artifacts or {})
        trial = self._recipe.stamped(trial) if self._recipe else trial
        saved = replace(trial, columns=trial.columns | paths, elapsed=self.state.clock()).compacted()
        lines.add(saved, exclusion)
        self.state.add(saved, exclusion)
        self.after_trial()
        self._save_derived()
        return saved

    def _save_derived(self) -> None:
        if unsaved := self.state.history.derived.unsaved:
            self._open().derive(unsaved)
            unsaved.clear()

    def exclude(self, trials: Iterable[Trial], reason: str) -> None:
        history = self.state.history
        is_open = {t.id: t for t in trials if history.exclusions.get(t.id, Exclusion("", True)).gave_up}
        trials = list(is_open.values())
        if trials:
            self._open().exclude(trials, reason)
        for trial in trials:
            self.state.exclude(trial, reason)

    def check(self, check: OutputCheck) -> None:
        self._open().check(check)
        self.state.add_check(check)

    def merged(self, collected: Iterable[Trial]) -> RunState:
        """Return the state with Tune's trials, and the journal's for whatever Tune has not seen or lost."""
        self._save_derived()
        history = self.state.history
        trials = history.trials | {trial.id: trial for trial in collected}
        return RunState(self.state.plan, replace(history, trials=trials))

    def close(self) -> None:
        if self._journal:
            self._journal.close()
