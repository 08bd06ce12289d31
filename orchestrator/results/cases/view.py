"""Following a run by case. A process that gave several cases becomes one trial for each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from orchestrator.model import units
from orchestrator.model.columns import PROCESS, metric_column
from orchestrator.model.plan import Plan
from orchestrator.model.readout import CASE, Case, Readout
from orchestrator.model.status import Status
from orchestrator.model.trial import History, Trial
from orchestrator.results.cases.plan import case_key, rows, summarise, with_question, with_rows
from orchestrator.results.state import RunState

JOINT = "."  # in the id of a case's trial, after its process's


def process_id(trial_id: str) -> str:
    """Return the id under which the journal has a trial of the tables."""
    return trial_id.partition(JOINT)[0]


def by_case(state: RunState) -> RunState:
    """Return the state to judge. For a run without cases or units, that is the same one."""
    return CaseView(state).current()


def failed_processes(state: RunState) -> list[Trial]:
    """Return the trials that have failed as a whole, or in one of their cases."""
    ids = dict.fromkeys(process_id(trial.id) for trial in by_case(state).failed_trials())
    return [state.history.trials[trial_id] for trial_id in ids]


class CaseView:
    """Follows a run's state. It is built again only when a trial shows something new, such as a case."""

    def __init__(self, processes: RunState) -> None:
        self._processes = processes
        self._trial_ids: dict[str, list[str]] = defaultdict(list)  # by config
        self._trials_seen = self._changes_seen = 0
        self._plan: Plan | None = None  # that of the processes, at the last build
        self._has_readouts = False

    def current(self) -> RunState:
        """Return the state by case, with every trial so far. Without cases or units it is the run's own."""
        processes = self._processes
        changed = dict.fromkeys(processes.changes[self._changes_seen :])
        self._catch_up()
        if not (processes.plan.reads_results or self._has_readouts):
            return processes
        is_same_plan = processes.plan is self._plan and all(
            summarise(processes.ended(key).values()) == self._summaries[key]
            for key in changed
            if key in self._summaries
        )
        if not is_same_plan:
            self._rebuild()
            return self._state
        for key in changed:
            for trial_id in self._trial_ids[key]:
                self._follow(processes.history.trials[trial_id])
        return self._state

    def keys_of(self, process: str) -> list[str]:
        """Return the ids of a config's rows."""
        return list(self._rows[process].values())

    def _catch_up(self) -> None:
        trials = self._processes.history.trials
        for trial in islice(trials.values(), self._trials_seen, None):
            self._trial_ids[trial.key].append(trial.id)
            self._has_readouts |= trial.readout is not None
        self._trials_seen, self._changes_seen = len(trials), len(self._processes.changes)

    def _rebuild(self) -> None:
        processes = self._processes
        self._plan = plan = processes.plan
        self._summaries = {key: summarise(processes.ended(key).values()) for key in plan.configs}
        self._rows = rows(plan, self._summaries)
        readouts = [readout for summary in self._summaries.values() for readout in summary.readouts]
        no_trials = History(derived=processes.history.derived)
        self._state = RunState(with_question(with_rows(plan, self._rows), readouts), no_trials)
        self._parts: dict[str, list[Trial]] = {}  # by the process's trial id
        for trial in processes.history.trials.values():
            self._follow(trial)

    def _follow(self, process: Trial) -> None:
        """Give a process's cases their trials, and its exclusion and its output check."""
        history, state = self._processes.history, self._state
        exclusion, check = history.exclusions.get(process.id), history.checks.get(process.id)
        if process.id not in self._parts:
            decides_rows = not exclusion or exclusion.gave_up
            self._parts[process.id] = list(self._split(process, decides_rows))
            for part in self._parts[process.id]:
                state.add(part, exclusion)
        for part in self._parts[process.id]:
            if exclusion and exclusion != state.history.exclusions.get(part.id):
                state.exclude(part, exclusion.reason)
            if state.plan.derives:
                state.take_derived(part)
            if check and part.id not in state.history.checks:
                baseline = case_key(check.baseline, part.config.get(CASE))
                state.add_check(replace(check, trial=part.id, baseline=baseline))

    def _split(self, process: Trial, decides_rows: bool) -> Iterator[Trial]:
        """Yield a trial for each case that the process gave, and a failed one for each that it lacks."""
        plan, readout = self._state.plan, process.readout or Readout()
        cases = {case.name: case for case in readout.cases}
        own_units = {metric_column(name, plan.axes): unit for name, unit in readout.units.items()}
        expected = self._rows.get(process.key, {}) if decides_rows else {}
        for name in dict.fromkeys([*expected, *cases]) or [None]:
            part = process
            if name is not None:
                part = of_case(process, cases.get(name) or self._missing(process, name))
            if plan.reads_results:
                columns = part.columns | {PROCESS: part.columns.get(PROCESS) or process.id}
                part = replace(part, config=part.config | {CASE: name}, columns=columns)
            yield in_units(part, own_units, plan.units)

    def _missing(self, process: Trial, name: str) -> Case:
        if name not in self._summaries[process.key].names:
            return Case(name, status=Status.UNSUPPORTED, error="its results do not have this case")
        if process.status.is_failure:
            return Case(name, status=process.status, error=process.error)
        return Case(name, status=Status.ERROR, error="this case is missing from the results of a repeat")


def of_case(process: Trial, case: Case) -> Trial:
    key = case_key(process.key, case.name)
    has_failed_since = process.status.is_failure and case.status is Status.OK
    status, error = (process.status, process.error) if has_failed_since else (case.status, case.error)
    metrics = {metric_column(name, process.config): value for name, value in case.metrics.items()}
    series = [{"name": name, "clock": None, "values": values} for name, values in case.series.items()]
    return replace(
        process,
        id=f"{process.id}{JOINT}{key}",
        key=key,
        status=status,
        error=error,
        metrics=metrics | process.metrics,
        samples=[*series, *process.samples],
        readout=None,
    )


def in_units(trial: Trial, given: dict[str, str], wanted: dict[str, str]) -> Trial:
    """Return a trial with its metrics in the run's units. It fails if they cannot be converted."""
    converted: dict[str, Any] = {}
    for name, unit in given.items():
        value = trial.metrics.get(name)
        if wanted.get(name, unit) == unit or not isinstance(value, int | float):
            continue
        if not units.can_convert(unit, wanted[name]):
            error = f"{name} is in {unit} here, and in {wanted[name]} in other trials"
            return replace(trial, status=Status.ERROR, error=error)
        converted[name] = units.convert(value, unit, wanted[name])
    if not converted:
        return trial
    samples = []
    for series in trial.samples:
        name, values = series["name"], series["values"]
        if name in converted:
            values = [units.convert(value, given[name], wanted[name]) for value in values]
        samples.append(series | {"values": values})
    return replace(trial, metrics=trial.metrics | converted, samples=samples)
