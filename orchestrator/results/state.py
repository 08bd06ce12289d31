"""Which trials count, and where each config and its outputs stand."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from orchestrator.model.columns import UNCHECKED_TIMINGS, Row
from orchestrator.model.config import Config, at_least_as_large, identity, label
from orchestrator.model.output import Agreement, OutputCheck, describe_missing, first_fault
from orchestrator.model.plan import Plan
from orchestrator.model.roofline import too_fast
from orchestrator.model.status import Status
from orchestrator.model.trial import Exclusion, History, Trial


@dataclass(frozen=True)
class OutputFinding:
    agreement: Agreement
    reason: str | None = None
    is_awaited: bool = False  # its slot has yet to compare it, or was stopped first

    @property
    def status(self) -> Status:
        """What a fault makes of its config."""
        return Status.WRONG if self.agreement is Agreement.DIFFERS else Status.ERROR


def judge_outputs(
    plan: Plan, trial: Trial, check: OutputCheck | None, baseline: Trial | None
) -> OutputFinding | None:
    """Return how a trial's outputs stand, or None if there is nothing to judge, as with a sound baseline.

    `baseline` is the baseline's trial in the same repeat.
    """
    if trial.status is not Status.OK:
        return None
    if fault := first_fault(trial.outputs) or too_fast(trial.work):
        return OutputFinding(Agreement.DIFFERS, fault)
    # Under --allow-changes, a trial may be older than the task's call of measure.output.
    if baseline and baseline.columns.get("trial__code") == trial.columns.get("trial__code"):
        missing = describe_missing(trial.outputs, baseline.outputs)
        if missing:
            return OutputFinding(Agreement.DIFFERS, missing)
    if not trial.outputs:
        is_older = baseline and baseline.outputs
        return OutputFinding(Agreement.UNCHECKED, "it ran older code, with no output") if is_older else None
    if plan.baselines.get(trial.key) == trial.key:
        return None
    if trial.key not in plan.pairs:
        reason = "its baseline is not in the grid" if plan.baselines else "the sweep has no baseline"
        return OutputFinding(Agreement.UNCHECKED, reason)
    if check and check.baseline == plan.pairs[trial.key]:
        return OutputFinding(check.agreement, check.reason or gap_in_check(trial))
    return OutputFinding(Agreement.UNCHECKED, "the sweep has not got that far", is_awaited=True)


def gap_in_check(trial: Trial) -> str | None:
    """Return what a trial may have got wrong, though its outputs agree with its baseline's."""
    if names := trial.columns.get(UNCHECKED_TIMINGS):
        return f"its timed calls ({names}) were not checked; give measure.time inputs= to check them"
    return next((output.gap for output in trial.outputs.values() if output.gap), None)


def good(trials: dict[int, Trial]) -> dict[int, Trial]:
    return {repeat: trial for repeat, trial in trials.items() if trial.status is Status.OK}


class RunState:
    """A run's history, indexed by config. It grows as trials end."""

    def __init__(self, plan: Plan, earlier: History | None = None) -> None:
        self.plan = plan
        self.history = History()
        self.elapsed = 0.0
        self.changes: list[str] = []  # the config of each change so far, so that a reader can catch up
        self._counted: dict[str, dict[int, Trial]] = defaultdict(dict)  # by config and repeat
        self._screenings: dict[str, dict[int, Trial]] = defaultdict(dict)  # likewise
        self.clock: Callable[[], float] = lambda: self.elapsed  # a driver's also runs between trials
        self._given_up: dict[str, Exclusion] = {}  # by config
        self._ooms: dict[str, list[Trial]] = defaultdict(list)  # by the axes that do not grow
        self._has_outputs = False
        if earlier:
            self.history.checks |= earlier.checks
            self.history.derived = earlier.derived
            for trial in earlier.trials.values():
                self.add(trial, earlier.exclusions.get(trial.id))

    def add(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        if not exclusion and trial.repeat in self._beside(trial):
            exclusion = Exclusion("another trial had already filled this repeat")
        self.history.add(trial, exclusion)
        self.changes.append(trial.key)
        self._has_outputs |= bool(trial.outputs or trial.work)
        self.elapsed = max(self.elapsed, trial.elapsed)
        if exclusion:
            if exclusion.gave_up:
                self._given_up[trial.key] = exclusion
            return
        self._beside(trial)[trial.repeat] = self._with_derived(trial)
        if trial.status is Status.OOM:
            self._ooms[self._without_sizes(trial.config)].append(trial)

    def _beside(self, trial: Trial) -> dict[int, Trial]:
        return (self._screenings if trial.is_screening else self._counted)[trial.key]

    def derived_of(self, trial: Trial) -> Row:
        """Return the objective and the costs that the sweep's `derive` made of this trial alone."""
        values = self.history.derived.values.get(trial.id, {}) if self.plan.derives else {}
        return {name: value for name, value in values.items() if name in self.plan.question.ranked}

    def _with_derived(self, trial: Trial) -> Trial:
        values = self.derived_of(trial)
        return replace(trial, metrics=trial.metrics | values) if values else trial

    def take_derived(self, trial: Trial) -> None:
        """Take note that the derived values of a trial of the history may have changed."""
        if trial.id not in self.history.exclusions:
            self._beside(trial)[trial.repeat] = self._with_derived(trial)
            self.changes.append(trial.key)

    def exclude(self, trial: Trial, reason: str) -> None:
        """Stop counting a trial, so that its repeat is wanted again."""
        earlier = self.history.exclusions.get(trial.id)
        if not earlier:
            del self._beside(trial)[trial.repeat]
        elif earlier.gave_up:
            self._given_up.pop(trial.key, None)
        self.history.exclude(trial.id, reason)
        self.changes.append(trial.key)

    def add_check(self, check: OutputCheck) -> None:
        self.history.checks[check.trial] = check
        self.changes.append(self.history.trials[check.trial].key)

    def output_findings(self, key: str) -> dict[int, OutputFinding]:
        """Return how the outputs of the config's trials stand, by repeat."""
        if not self._has_outputs:
            return {}
        baseline = good(self.ended(self.plan.pairs[key])) if key in self.plan.pairs else {}
        found = {}
        for repeat, trial in self.ended(key).items():
            finding = judge_outputs(self.plan, trial, self.history.checks.get(trial.id), baseline.get(repeat))
            if finding:
                found[repeat] = finding
        return found

    def output_fault(self, key: str) -> OutputFinding | None:
        """Return the first finding that keeps the config from counting, such as a wrong output."""
        return next((one for one in self.output_findings(key).values() if one.agreement.is_fault), None)

    def awaits_comparison(self, key: str) -> bool:
        return any(finding.is_awaited for finding in self.output_findings(key).values())

    def uncompared_trials(self) -> list[Trial]:
        """Return the trials whose outputs could not be compared, though they have a baseline."""
        return self._trials_that(Agreement.UNCHECKED, self.plan.pairs)

    def _trials_that(self, agreement: Agreement, keys: Iterable[str]) -> list[Trial]:
        found = []
        for key in keys:
            for repeat, finding in self.output_findings(key).items():
                if finding.agreement is agreement:
                    found.append(self.ended(key)[repeat])
        return found

    def counted(self, key: str) -> dict[int, Trial]:
        """Return the config's repeats that count, failed ones included, by number, with derived metrics."""
        return self._counted.get(key, {})

    def screenings(self, key: str) -> dict[int, Trial]:
        """Return the same of its screenings."""
        return self._screenings.get(key, {})

    def ended(self, key: str) -> dict[int, Trial]:
        """Return its screenings and its repeats."""
        screenings = self.screenings(key)
        return screenings | self.counted(key) if screenings else self.counted(key)

    def measured(self, key: str) -> dict[int, Trial]:
        """Return the trials that the config's estimates rest on: its good repeats."""
        return good(self.counted(key))

    def early(self, key: str, rounds: int) -> dict[int, Trial]:
        """Return the good ones among its first repeats. While it has none of those, its good screenings."""
        first = {repeat: trial for repeat, trial in self.counted(key).items() if repeat < rounds}
        return good(first or self.screenings(key))

    def is_only_screened(self, key: str) -> bool:
        return bool(self.screenings(key)) and not self.counted(key)

    def failure(self, key: str) -> Trial | None:
        """Return the config's first failed trial."""
        return next((trial for trial in self.ended(key).values() if trial.status.is_failure), None)

    def failed_trials(self) -> list[Trial]:
        """Return the trials that keep a config of the plan from being `ok`."""
        found = []
        for trial in self.history.trials.values():
            exclusion = self.history.exclusions.get(trial.id)
            failed = exclusion.gave_up if exclusion else trial.status.is_failure
            if failed and trial.key in self.plan.configs:
                found.append(trial)
        faults = (agreement for agreement in Agreement if agreement.is_fault)
        return found + [trial for fault in faults for trial in self._trials_that(fault, self.plan.configs)]

    def halted(self, key: str) -> bool:
        """Return whether more repeats of the config would be wasted."""
        if key in self._given_up or self._smaller_oom(key) or self.output_fault(key):
            return True
        failures = [trial.status for trial in self.ended(key).values() if trial.status.is_failure]
        if not failures:
            return False
        # One fault of a config that has worked may be bad luck. Running out of time or memory is not.
        may_be_bad_luck = failures in ([Status.ERROR], [Status.CRASHED]) and self.measured(key)
        return not may_be_bad_luck

    def status(self, key: str) -> tuple[Status, str | None]:
        """Return the config's status and its message."""
        if fault := self.output_fault(key):
            return fault.status, fault.reason
        if failure := self.failure(key):
            return failure.status, failure.error
        if oom := self._smaller_oom(key):
            sizes = label(self.plan.shown(oom.config), self.plan.grows)
            return Status.SKIPPED, f"ran out of memory at {sizes} (--no-skip runs it)"
        if self.awaits_comparison(key):
            return Status.PENDING, None
        done = len(self.counted(key))
        if given_up := self._given_up.get(key):
            reason = f"{given_up.reason} in every attempt at a repeat (--retry-failed tries again)"
            return (Status.OK if done else Status.ERROR), reason
        if self.is_only_screened(key) and self.plan.is_screened(key):
            return Status.OK, None
        return (Status.OK if done >= self.plan.policy.fewest else Status.PENDING), None

    def _without_sizes(self, config: Config) -> str:
        """Return an id that configs share if they differ only on the axes along which memory grows."""
        return identity({axis: value for axis, value in config.items() if axis not in self.plan.grows})

    def _smaller_oom(self, key: str) -> Trial | None:
        """Return a trial that ran out of memory with a config no larger than this one."""
        has_shown_that_it_fits = bool(self.counted(key) or self.screenings(key))
        if not self._ooms or not self.plan.policy.skip_larger or has_shown_that_it_fits:
            return None
        config = self.plan.configs[key]
        for oom in self._ooms.get(self._without_sizes(config), ()):
            counts = oom.id not in self.history.exclusions
            if counts and at_least_as_large(config, oom.config, self.plan.grows):
                return oom
        return None
