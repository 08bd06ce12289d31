"""`Judge`: from a run's trials to each config's race, and to its comparison with its baseline."""

from orchestrator.model.plan import Plan
from orchestrator.model.trial import Trial
from orchestrator.model.values import is_positive
from orchestrator.results.config_result import RaceRole
from orchestrator.results.race import Race, replay
from orchestrator.results.state import RunState
from orchestrator.stats.difference import Difference, has_strays_beyond, paired
from orchestrator.stats.verdict import ErrorBudget, error_budget

# The error budget depends on every comparison. While a sweep runs, it is renewed once this share of the
# configs has had a new trial.
STALE_SHARE = 0.05


class Judge:
    """It follows a run's state, and works out again only what new trials have changed."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._plan: Plan | None = None
        self._changes_seen = 0
        self._differences: dict[str, dict[str, Difference]] = {}  # by workload, then by variant
        self._races: dict[str, dict[str, Race]] = {}  # by contest, then by race
        self._budget: ErrorBudget | None = None
        self._changes_at_budget = 0

    def _catch_up(self) -> Plan:
        """Forget what rests on trials that have changed, and return the current plan."""
        plan, changes = self.state.plan, self.state.changes
        if plan is not self._plan:  # a search has added a config
            self._plan, self._differences, self._races, self._budget = plan, {}, {}, None
        for key in changes[self._changes_seen :]:
            self._differences.pop(plan.workload_of(key), None)
            for race in self._races.pop(plan.contest_of(key), {}).values():
                for leader in race.live[:1]:  # its fresh repeats may be the ones to compare no longer
                    self._differences.pop(plan.workload_of(leader), None)
        self._changes_seen = len(changes)
        return plan

    def race(self, key: str) -> Race | None:
        """Return the race that the config is in, if the sweep races."""
        plan = self._catch_up()
        if not plan.policy.race:
            return None
        races, name = self._races.setdefault(plan.contest_of(key), {}), plan.race_of(key)
        if name not in races:
            races[name] = replay(self.state, plan.races[name])
        return races[name]

    def trials(self, key: str) -> dict[int, Trial]:
        """Return the trials behind a config's estimates.

        For a race's winner those are the fresh ones, unless that would hide its strays.
        """
        trials, race = self.state.measured(key), self.race(key)
        if race and race.fresh and race.role(key) is RaceRole.WINNER:
            fresh = {repeat: trial for repeat, trial in trials.items() if repeat >= race.fresh.start}
            return trials if fresh and has_strays_beyond(self.objective_values(trials), fresh) else fresh
        return trials

    def objective_values(self, trials: dict[int, Trial]) -> dict[int, float]:
        """Return the objective by repeat. It is empty unless all are positive, as a part would be biased."""
        objective = self.state.plan.question.objective
        if not objective:
            return {}
        values = {repeat: trial.value(objective.metric) for repeat, trial in trials.items()}
        return values if all(is_positive(value) for value in values.values()) else {}

    def difference(self, key: str) -> Difference | None:
        """Return how a variant differs from its baseline, if both have a value in some repeat."""
        plan = self._catch_up()
        return self._workload_differences(plan.pairs[key]).get(key) if key in plan.pairs else None

    def _workload_differences(self, baseline: str) -> dict[str, Difference]:
        plan = self.state.plan
        if baseline not in self._differences:
            reference = self.objective_values(self.state.measured(baseline))
            variants = [key for key in plan.workloads[baseline] if key in plan.pairs]
            others = {key: self.objective_values(self.trials(key)) for key in variants}
            goal = plan.question.objective
            maximize, step = (goal.maximize, plan.resolution(goal.metric)) if goal else (False, 0.0)
            self._differences[baseline] = paired(reference, others, maximize, plan.policy, step)
        return self._differences[baseline]

    def budget(self) -> ErrorBudget:
        """Return the error budget that all comparisons with baselines share. It may lag; see `refresh`."""
        plan = self._catch_up()
        is_stale = self._changes_seen - self._changes_at_budget > STALE_SHARE * len(plan.configs)
        if not self._budget or is_stale:
            differences: list[Difference] = []
            for baseline in plan.baselines_in_use:
                for key, difference in self._workload_differences(baseline).items():
                    if not self.state.output_fault(
                        key
                    ):  # it gets no verdict, so it must not ease the others'
                        differences.append(difference)
            # Screenings get no verdict and enter no figure, so they take no part of the error rate.
            set_aside = sum(plan.is_screened(key) and not self.state.counted(key) for key in plan.pairs)
            self._budget = error_budget(plan.policy, plan.comparisons - set_aside, differences)
            self._changes_at_budget = self._changes_seen
        return self._budget

    def refresh(self) -> None:
        """Make the next error budget take in every trial so far."""
        self._budget = None
