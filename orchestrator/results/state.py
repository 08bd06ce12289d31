"""Which trials count, and where each config stands."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.model.config import Config, at_least_as_large, identity, label
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Trial
from orchestrator.stats.verdict import Comparison, ErrorBudget, is_ratio, paired


class RunState:
    def __init__(self, plan: Plan, trials: Iterable[Trial] = ()) -> None:
        self.plan = plan
        self.trials: dict[str, Trial] = {}  # all, by id
        self.elapsed = 0.0
        self._counted: dict[str, dict[int, Trial]] = defaultdict(dict)  # by config and repeat
        self._given_up: dict[str, Trial] = {}
        self._ooms: dict[str, list[Trial]] = defaultdict(list)  # by the axes that do not grow
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        self.elapsed = max(self.elapsed, trial.elapsed)
        if trial.gave_up:
            self._given_up[trial.key] = trial
        elif not trial.excluded and self._counted[trial.key].setdefault(trial.repeat, trial) is not trial:
            trial.excluded = "another trial had already filled this repeat"
        elif not trial.excluded and trial.status == "oom":
            self._ooms[self._family(trial.config)].append(trial)

    def exclude(self, trial: Trial, reason: str) -> None:
        """Stop counting a trial, so that its repeat is wanted again."""
        if trial.gave_up:
            self._given_up.pop(trial.key, None)
        elif not trial.excluded:
            del self._counted[trial.key][trial.repeat]
        trial.excluded, trial.gave_up = trial.excluded or reason, False

    def counted(self, key: str) -> dict[int, Trial]:
        return self._counted.get(key, {})

    def failure(self, key: str) -> Trial | None:
        return next((trial for trial in self.counted(key).values() if trial.status != "ok"), None)

    def halted(self, key: str) -> bool:
        """Whether more repeats would be wasted."""
        return key in self._given_up or bool(self.failure(key) or self._smaller_oom(key))

    def status(self, key: str) -> tuple[str, str | None]:
        """The config's status and its message."""
        if failure := self.failure(key):
            return failure.status, failure.error
        if oom := self._smaller_oom(key):
            return "skipped", f"ran out of memory at {label(oom.config, self.plan.grows)} (--no-skip runs it)"
        done = len(self.counted(key))
        if given_up := self._given_up.get(key):
            reason = f"{given_up.excluded} in every attempt at a repeat (--retry-failed tries again)"
            return ("ok" if done else "error"), reason
        return ("ok" if done >= self.plan.policy.fewest else "pending"), None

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

    def _family(self, config: Config) -> str:
        return identity({axis: value for axis, value in config.items() if axis not in self.plan.grows})

    def _smaller_oom(self, key: str) -> Trial | None:
        # A config that has run has shown that it fits.
        if not self._ooms or not self.plan.policy.skip_larger or self.counted(key):
            return None
        config = self.plan.configs[key]
        ooms = (oom for oom in self._ooms.get(self._family(config), ()) if not oom.excluded)
        return next((oom for oom in ooms if at_least_as_large(config, oom.config, self.plan.grows)), None)
