"""Guards over what trials give: their metric, their outputs and their warnings."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.driver.cluster_state import AssignedBlock
from orchestrator.driver.guards.guard import Actions, Guard, Notify, Record, Rerun, Stop
from orchestrator.errors import SweepStopped, unknown
from orchestrator.model.output import Agreement, OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.results.state import RunState
from orchestrator.slot.events import Event, Finished, SlotLoss

FIRST_RESULTS = 3  # good trials, since one config may rightly lack a metric that the others give
MOST_SHOWN = 10  # of the warnings, and of the faults in outputs, while the sweep runs
NEVER_COMPARED = "run again, as it was stopped before its output was compared"
ATTEMPTS = 3  # at a trial and its comparison; then it is the comparison that takes the slot down


class OpenChoice(Guard):
    """Stops a sweep at the first output that can be read in several ways. That trial runs again later."""

    def arriving(self, trial: Trial) -> Actions:
        if open_choice(trial):
            yield Rerun([trial], "its output could be read in several ways")

    def heard(self, event: Event) -> Actions:
        if isinstance(event, Finished) and (choice := open_choice(event.trial)):
            where = self.state.plan.label(event.trial.config)
            yield Stop(SweepStopped(f"{where}: {choice}" if where else choice))


def open_choice(trial: Trial) -> str | None:
    return trial.readout.open_choice if trial.readout else None


class MissingMetric(Guard):
    """Stops a sweep if its first few trials all lack the metric that it is to rank by."""

    def __post_init__(self) -> None:
        objective = self.state.plan.question.objective
        self._metric, self._without = objective.metric if objective else "", 0
        self._is_settled = not objective or any(map(self._has_it, self.state.history.counted()))

    def _has_it(self, trial: Trial) -> bool:
        if self.state.plan.reads_results:  # the command has checked them itself
            return trial.readout is not None
        return any(self._metric in names for names in (trial.metrics, trial.columns, trial.config))

    def counted(self, trial: Trial) -> Actions:
        has_run_well = trial.status is Status.OK or trial.metrics  # for a command, lacking it is an error
        if self._is_settled or not has_run_well:
            return
        self._without += 1
        plan = self.state.plan
        # Results that cannot be read fail their config, so a small grid has no more trials than configs.
        enough = (
            min(FIRST_RESULTS, len(plan.configs))
            if plan.reads_results and not plan.is_search
            else FIRST_RESULTS
        )
        self._is_settled = self._has_it(trial) or self._without == enough
        if self._has_it(trial) or not self._is_settled:
            return
        gave = f"the first {f'{enough} trials' if enough > 1 else 'trial'} gave no"
        if plan.reads_results:
            yield Stop(SweepStopped(f"{gave} usable results: {trial.error}"))
        elif self._metric not in (run_data := self.results_so_far()).kinds:
            cause = unknown("metric", self._metric, dict.fromkeys([*trial.metrics, *run_data.metrics]))
            yield Stop(SweepStopped(f"{gave} {self._metric} to rank by: {cause}. They are kept"))


class FirstOccurrences(Guard):
    """Shows each warning and each fault in an output once, while the user can still stop and act on it."""

    def __post_init__(self) -> None:
        self._warnings: set[str] = set()
        self._faults: set[str] = set()

    def counted(self, trial: Trial) -> Actions:
        for warning in trial.warnings:
            yield from once(self._warnings, warning, f"A trial warned: {warning}.")
        yield from self._fault(trial)

    def heard(self, event: Event) -> Actions:
        return self._fault(self.state.history.trials[event.trial]) if isinstance(event, OutputCheck) else ()

    def _fault(self, trial: Trial) -> Actions:
        finding = self.state.output_findings(trial.key).get(trial.repeat)
        if not finding or finding.is_awaited or finding.agreement is Agreement.AGREES:
            return ()
        if finding.agreement.is_fault:
            where = self.state.plan.label(trial.config)
            return once(self._faults, trial.key, f"{finding.status}: {where}: {finding.reason}")
        return once(self._faults, str(finding.reason), f"An output was not checked: {finding.reason}.")


def once(shown: set[str], subject: str, text: str) -> Actions:
    if subject not in shown and len(shown) < MOST_SHOWN:
        shown.add(subject)
        yield Notify(text)


class UncomparedOutputs(Guard):
    """Runs trials again if their block has ended before their outputs were compared."""

    def __post_init__(self) -> None:
        self._attempts: Counter[TrialSpec] = Counter()

    def ended(self, assignment: AssignedBlock, loss: SlotLoss | None) -> Actions:
        block, plan = assignment.block, self.state.plan
        for trial in awaiting_comparison(self.state, {spec.key for spec in block.specs}):
            if trial.block != block.id:
                continue
            # Repeats beyond the first ones count as one, since each new attempt takes a new number.
            spec = TrialSpec(trial.key, min(trial.repeat, plan.policy.fewest))
            self._attempts[spec] += 1
            if self._attempts[spec] < ATTEMPTS:
                yield Rerun([trial], NEVER_COMPARED)
            else:
                reason = f"the comparison was cut short {ATTEMPTS} times"
                yield Record(OutputCheck(trial.id, plan.pairs[trial.key], Agreement.UNCHECKED, reason))


def awaiting_comparison(state: RunState, keys: Iterable[str]) -> list[Trial]:
    found = []
    for key in keys:
        findings = state.output_findings(key)
        found += [state.ended(key)[repeat] for repeat, finding in findings.items() if finding.is_awaited]
    return found
