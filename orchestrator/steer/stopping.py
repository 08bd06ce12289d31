"""Stopping rules: which trials a contest wants next, given those that it has.

A contest is a workload, or all configs in a race for the best of them.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from orchestrator.model.bisection import STEP, Step
from orchestrator.model.config import grouped
from orchestrator.model.trial import TrialSpec
from orchestrator.results.bisection import Follower
from orchestrator.results.cases import CaseView
from orchestrator.results.judge import Judge
from orchestrator.stats.difference import Difference
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.verdict import Verdict

SEQUENTIAL_ALPHA = interval_alpha(sequential=True)


class StoppingRule(ABC):
    def __init__(self, judge: Judge) -> None:
        self.judge, self.state = judge, judge.state

    @abstractmethod
    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        """Return the trials that one contest needs now. Those with equal `repeat` are run as one block.

        The planner drops any that are in `running`. With `ahead`, hardware would idle otherwise, so trials
        that will very likely be needed are welcome too.
        """

    def refresh(self) -> None:
        """Make the next decision take in every trial so far."""
        self.judge.refresh()

    def first_repeats(self, keys: Iterable[str], running: Collection[TrialSpec]) -> list[TrialSpec]:
        """Return what is missing of the repeats that every config gets. Running ones may have any number."""
        plan = self.state.plan
        fewest, specs = plan.policy.fewest, []
        begun = grouped(running, lambda spec: spec.key)
        for key in keys:
            done = self.state.counted(key)
            if len(done) < fewest and not self.state.halted(key):
                first = plan.first_repeats.get(key, 0)
                repeats = [*(spec.repeat for spec in begun.get(key, ())), *range(first, first + fewest)]
                missing = [repeat for repeat in dict.fromkeys(repeats) if repeat not in done]
                specs += [TrialSpec(key, repeat) for repeat in missing[: fewest - len(done)]]
            if plan.first_repeats.get(key) and (baseline := plan.pairs.get(key)):
                own = [*done, *(spec.repeat for spec in specs if spec.key == key)]
                alone = [r for r in own if r not in self.state.counted(baseline)]
                specs += [TrialSpec(baseline, r) for r in alone if not self.state.halted(baseline)]
        return list(dict.fromkeys(specs))


class FixedRepeats(StoppingRule):
    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        return self.first_repeats(keys, running)


class UntilSettled(StoppingRule):
    """One more repeat while a verdict is within reach, or an interval is too wide."""

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        state, policy = self.state, self.state.plan.policy
        first = self.first_repeats(keys, running)
        is_out_of_time = policy.budget and state.elapsed >= policy.budget
        if first or is_out_of_time or (running and not ahead):
            return first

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
        blocks = {trial.block for trial in self.state.counted(baseline).values()}
        return all(trial.block not in blocks for trial in self.state.counted(key).values())

    def _target(self, key: str, ahead: bool) -> int:
        """Return how many repeats the config should have, the running ones included."""
        done = len(self.state.counted(key))
        # A projection from a few repeats is rough, so it is followed only part of the way.
        step = 1 + done // 3 if ahead else 1
        return min(self._projected(key, done, ahead), self.state.plan.policy.max_repeats, done + step)

    def _projected(self, key: str, done: int, ahead: bool) -> int:
        """Return how many repeats the config is likely to need in all."""
        plan = self.state.plan
        if difference := self.judge.difference(key):
            if self.state.halted(plan.pairs[key]):
                return done
            if self._is_open(difference):
                needed = self.judge.budget().repeats_needed(difference) if ahead else done
                return max(done + 1, needed or plan.policy.max_repeats)
            if difference.is_noiseless:  # rounding sets the width, and more repeats would not narrow it
                return done
            width = difference.gain.half_width(SEQUENTIAL_ALPHA) / math.log1p(plan.policy.precision)
        else:
            values = self.judge.objective_values(self.state.measured(key))
            if not values or key in plan.baselines_in_use:
                return done
            own = estimate(list(values.values()))
            width = own.half_width(SEQUENTIAL_ALPHA) / own.mean / plan.policy.precision
        return done if width <= 1 else max(done + 1, math.floor(done * min(width, 10)))

    def _is_open(self, difference: Difference) -> bool:
        budget = self.judge.budget()
        return budget.verdict(difference) is Verdict.UNCLEAR and not budget.is_hopeless(difference)


class Racing(StoppingRule):
    """Repeats go only to configs that may still be the best, and then to the leader alone."""

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        if first := self.first_repeats(keys, running):
            return first
        state, specs = self.state, []
        for entrants in grouped(keys, state.plan.race_of).values():
            race = self.judge.race(entrants[0])
            assert race
            runners, repeats = (race.live[:1], race.fresh) if race.fresh else (race.live, range(race.rounds))
            # A baseline runs beside its variants even when it cannot win, so that they have a speedup.
            baselines = [state.plan.pairs[key] for key in runners if key in state.plan.pairs]
            for key in (*runners, *baselines):
                if not state.halted(key):
                    specs += [TrialSpec(key, n) for n in repeats if n not in state.counted(key)]
        return list(dict.fromkeys(specs))


class ByCase(StoppingRule):
    """Applies an adaptive rule to each case. If one wants a repeat, the others of its process get it too."""

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._view = CaseView(judge.state)
        self._rule = adaptive_rule(judge)

    def refresh(self) -> None:
        self._rule.refresh()

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        if first := self.first_repeats(keys, running):
            return first
        cases = self._view.current()
        if cases is self.state:
            return self._rule.wanted(keys, running, ahead)
        if cases is not self._rule.state:
            self._rule = adaptive_rule(Judge(cases))
        repeats_running = defaultdict(list)
        for spec in running:
            repeats_running[spec.key].append(spec.repeat)
        contests = defaultdict(list)
        for process in keys:
            for key in self._view.keys_of(process):
                contests[cases.plan.contest_of(key)].append(key)

        process_of = cases.plan.process_of
        wanted: dict[TrialSpec, None] = {}
        for own in contests.values():
            busy = [TrialSpec(key, repeat) for key in own for repeat in repeats_running[process_of(key)]]
            for spec in self._rule.wanted(own, busy, ahead):
                wanted[TrialSpec(process_of(spec.key), spec.repeat)] = None
        return [spec for spec in wanted if not self.state.halted(spec.key)]


class Bisecting(StoppingRule):
    """Repeats go to the step that the bisection is at, one pair at a time after the first ones."""

    def __init__(self, judge: Judge) -> None:
        super().__init__(judge)
        self._follower = Follower(judge.state)

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        state = self.state
        if any(map(state.halted, keys)):
            return []
        first = self.first_repeats(keys, running)
        if first or running:
            return first
        step = self._follower.progress()
        if not isinstance(step, Step) or step.name != state.plan.configs[keys[0]][STEP]:
            return []
        repeat = next(n for n in count() if any(n not in state.counted(key) for key in keys))
        return [TrialSpec(key, repeat) for key in keys if repeat not in state.counted(key)]


def stopping_rule(judge: Judge) -> StoppingRule:
    if judge.state.plan.bisection:
        return Bisecting(judge)
    return FixedRepeats(judge) if judge.state.plan.policy.repeats else ByCase(judge)


def adaptive_rule(judge: Judge) -> StoppingRule:
    policy = judge.state.plan.policy
    return Racing(judge) if policy.race else UntilSettled(judge)
