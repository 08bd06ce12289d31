"""Which trials count, and where each config stands."""

from collections import defaultdict

from orchestrator.model.config import Config, at_least_as_large, identity, label
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.model.trial import Exclusion, History, Trial
from orchestrator.stats.verdict import Comparison, ErrorBudget, is_ratio, paired


class RunState:
    """A run's history, indexed by config. It grows as trials end."""

    def __init__(self, plan: Plan, earlier: History | None = None) -> None:
        self.plan = plan
        self.history = History()
        self.elapsed = 0.0
        self._counted: dict[str, dict[int, Trial]] = defaultdict(dict)  # by config and repeat
        self._given_up: dict[str, Exclusion] = {}  # by config
        self._ooms: dict[str, list[Trial]] = defaultdict(list)  # by the axes that do not grow
        if earlier:
            for trial in earlier.trials.values():
                self.add(trial, earlier.exclusions.get(trial.id))

    def add(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        if not exclusion and trial.repeat in self.counted(trial.key):
            exclusion = Exclusion("another trial had already filled this repeat")
        self.history.add(trial, exclusion)
        self.elapsed = max(self.elapsed, trial.elapsed)
        if exclusion:
            if exclusion.gave_up:
                self._given_up[trial.key] = exclusion
            return
        self._counted[trial.key][trial.repeat] = trial
        if trial.status is Status.OOM:
            self._ooms[self._without_sizes(trial.config)].append(trial)

    def exclude(self, trial: Trial, reason: str) -> None:
        """Stop counting a trial, so that its repeat is wanted again."""
        earlier = self.history.exclusions.get(trial.id)
        if not earlier:
            del self._counted[trial.key][trial.repeat]
        elif earlier.gave_up:
            self._given_up.pop(trial.key, None)
        self.history.exclude(trial.id, reason)

    def counted(self, key: str) -> dict[int, Trial]:
        """Return the config's trials that count, failed ones included, by repeat."""
        return self._counted.get(key, {})

    def failure(self, key: str) -> Trial | None:
        """Return the config's first failed trial."""
        return next((trial for trial in self.counted(key).values() if trial.status.is_failure), None)

    def failed_trials(self) -> list[Trial]:
        """Return the trials that keep a config of the plan from being `ok`."""
        found = []
        for trial in self.history.trials.values():
            exclusion = self.history.exclusions.get(trial.id)
            failed = exclusion.gave_up if exclusion else trial.status.is_failure
            if failed and trial.key in self.plan.configs:
                found.append(trial)
        return found

    def halted(self, key: str) -> bool:
        """Return whether more repeats of the config would be wasted."""
        return key in self._given_up or bool(self.failure(key) or self._smaller_oom(key))

    def status(self, key: str) -> tuple[Status, str | None]:
        """Return the config's status and its message."""
        if failure := self.failure(key):
            return failure.status, failure.error
        if oom := self._smaller_oom(key):
            sizes = label(oom.config, self.plan.grows)
            return Status.SKIPPED, f"ran out of memory at {sizes} (--no-skip runs it)"
        done = len(self.counted(key))
        if given_up := self._given_up.get(key):
            reason = f"{given_up.reason} in every attempt at a repeat (--retry-failed tries again)"
            return (Status.OK if done else Status.ERROR), reason
        return (Status.OK if done >= self.plan.policy.fewest else Status.PENDING), None

    def values(self, key: str) -> dict[int, float]:
        """The objective by repeat, where a speedup can be formed from it."""
        if not self.plan.objective or self.failure(key):
            return {}
        found = (
            (repeat, trial.value(self.plan.objective.metric)) for repeat, trial in self.counted(key).items()
        )
        return {repeat: value for repeat, value in found if is_ratio(value)}

    def comparison(self, key: str) -> Comparison | None:
        """The variant against its baseline, repeat by repeat."""
        plan = self.plan
        if key not in plan.pairs or not plan.objective:
            return None
        ours, theirs = self.values(key), self.values(plan.pairs[key])
        # Leaving out the repeats with a zero or a NaN would bias the rest.
        if len(ours) < len(self.counted(key)) or len(theirs) < len(self.counted(plan.pairs[key])):
            return None
        pairs = [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs]
        # A look at a fixed sweep that is still running is a look like any other.
        sequential = plan.policy.sequential or len(pairs) != plan.policy.repeats
        budget = ErrorBudget(len(plan.pairs), plan.policy.tolerance, sequential)
        return paired(pairs, plan.objective.maximize, budget) if pairs else None

    def _without_sizes(self, config: Config) -> str:
        """Return an id that configs share if they differ only on the axes along which memory grows."""
        return identity({axis: value for axis, value in config.items() if axis not in self.plan.grows})

    def _smaller_oom(self, key: str) -> Trial | None:
        """Return a trial that ran out of memory with a config no larger than this one."""
        has_shown_that_it_fits = bool(self.counted(key))
        if not self._ooms or not self.plan.policy.skip_larger or has_shown_that_it_fits:
            return None
        config = self.plan.configs[key]
        for oom in self._ooms.get(self._without_sizes(config), ()):
            counts = oom.id not in self.history.exclusions
            if counts and at_least_as_large(config, oom.config, self.plan.grows):
                return oom
        return None
