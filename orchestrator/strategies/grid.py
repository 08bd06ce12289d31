"""The default: every config, and one more repeat while a verdict is in reach or an interval is too wide."""

import math
from collections.abc import Collection, Sequence

from orchestrator.model.trial import TrialSpec
from orchestrator.stats.difference import Difference
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.verdict import Verdict
from orchestrator.strategies.strategy import Strategy

SEQUENTIAL_ALPHA = interval_alpha(sequential=True)


class GridStrategy(Strategy):
    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        state, policy = self.judge.state, self.judge.state.plan.policy
        is_out_of_time = policy.budget and state.elapsed >= policy.budget
        if is_out_of_time or (running and not ahead):
            return []

        repeats = {key: set(state.counted(key)) for key in keys}
        for spec in running:
            repeats[spec.key].add(spec.repeat)
        # A config that comes back after a pause takes a new repeat, so that its baseline runs beside it.
        next_repeat = 1 + max((repeat for own in repeats.values() for repeat in own), default=-1)
        specs: dict[TrialSpec, None] = {}
        for key in keys:
            if state.halted(key) or len(repeats[key]) >= self._target(key, ahead):
                continue
            baseline = state.plan.pairs.get(key) if self.judge.difference(key) else None
            if not baseline:
                specs[TrialSpec(key, next_repeat)] = None
            elif len(repeats[baseline]) < policy.max_repeats:
                specs |= dict.fromkeys([TrialSpec(key, next_repeat), TrialSpec(baseline, next_repeat)])
            elif self._ran_apart(key, baseline) and (spare := repeats[baseline] - repeats[key]):
                specs[TrialSpec(key, min(spare))] = None
        return list(specs)

    def _ran_apart(self, key: str, baseline: str) -> bool:
        """Return whether the variant never shared a block with its baseline, as when it was added later."""
        blocks = {trial.block for trial in self.judge.state.counted(baseline).values()}
        return all(trial.block not in blocks for trial in self.judge.state.counted(key).values())

    def _target(self, key: str, ahead: bool) -> int:
        """Return how many repeats the config should have, the running ones included."""
        done = len(self.judge.state.counted(key))
        # A projection from a few repeats is rough, so it is followed only part of the way.
        step = 1 + done // 3 if ahead else 1
        return min(self._projected(key, done, ahead), self.judge.state.plan.policy.max_repeats, done + step)

    def _projected(self, key: str, done: int, ahead: bool) -> int:
        """Return how many repeats the config is likely to need in all."""
        plan = self.judge.state.plan
        if difference := self.judge.difference(key):
            if self.judge.state.halted(plan.pairs[key]):
                return done
            if self._is_open(difference):
                needed = self.judge.budget().repeats_needed(difference) if ahead else done
                return max(done + 1, needed or plan.policy.max_repeats)
            if difference.is_noiseless:  # rounding sets the width, and more repeats would not narrow it
                return done
            width = difference.gain.half_width(SEQUENTIAL_ALPHA) / math.log1p(plan.policy.precision)
        else:
            values = self.judge.objective_values(self.judge.state.measured(key))
            if not values or key in plan.baselines_in_use:
                return done
            own = estimate(list(values.values()))
            width = own.half_width(SEQUENTIAL_ALPHA) / own.mean / plan.policy.precision
        return done if width <= 1 else max(done + 1, math.floor(done * min(width, 10)))

    def _is_open(self, difference: Difference) -> bool:
        budget = self.judge.budget()
        return budget.verdict(difference) is Verdict.UNCLEAR and not budget.is_hopeless(difference)
