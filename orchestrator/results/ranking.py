"""Configs against each other: the best one, its ties, and the Pareto front."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.model.plan import Plan
from orchestrator.model.question import Objective
from orchestrator.model.values import is_number
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.stats.difference import Difference, Series, paired, unpaired
from orchestrator.stats.verdict import Speedup, Verdict, error_budget


@dataclass(frozen=True)
class Repeats:
    """The good trials behind a run's results. Both go by config id, and then by repeat."""

    values: Callable[[str], Mapping[str, Series]]  # takes a metric's name
    blocks: Mapping[str, Mapping[int, str]]


def why_unranked(result: ConfigResult, metric: str, repeats: Repeats) -> str | None:
    """Return why a config cannot be ranked by a metric, or None if it can."""
    if result.is_screened:
        return "it was only screened"
    if result.number(metric) is None:
        return f"it has no number for {metric}"
    given = sum(is_number(value) for value in repeats.values(metric).get(result.key, {}).values())
    good = len(repeats.blocks.get(result.key, ()))
    if 0 < given < good:  # none at all means a column that is not measured in trials, such as a speedup
        return f"it gave {metric} in only {given} of {good} repeats"
    return None


class MetricOrder:
    """Configs by one metric: a leader, and its speedup over each of the others.

    A tie is a verdict of `same` or `unclear`. A variant against its baseline has the verdict of its row.
    """

    def __init__(
        self, results: Sequence[ConfigResult], objective: Objective, plan: Plan, repeats: Repeats
    ) -> None:
        """There must be at least one result, and `why_unranked` must have passed them all."""
        self.objective = objective
        self._plan, self._repeats = plan, repeats
        self._values = repeats.values(objective.metric)
        self._is_sweeps_own = objective == plan.question.objective
        self.ordered = self._in_order(results)
        # A race has already judged the configs that it dropped, and has picked its winner.
        winners = [r for r in results if r.role is RaceRole.WINNER and self._is_sweeps_own]
        won = {plan.race_of(winner.key) for winner in winners}
        self.dropped = [r for r in self.ordered if r.role is RaceRole.DROPPED and plan.race_of(r.key) in won]
        out = set(self.dropped)
        field = [result for result in self.ordered if result not in out]
        self.is_raced = bool(winners) and len({plan.race_of(result.key) for result in field}) == 1
        self._lead_with(winners[0] if self.is_raced else field[0], field)
        # Across workloads the order is by the means, which paired repeats can overturn.
        if not self.is_raced and (better := self._with_verdict(Verdict.SLOWER)):
            self._lead_with(better[0], field)

    @property
    def ties(self) -> list[ConfigResult]:
        """The configs that the leader is not shown to beat, the best first."""
        return [
            r for r in self.ordered if r.key in self.leads and self.leads[r.key].verdict is not Verdict.FASTER
        ]

    @property
    def beaten(self) -> list[ConfigResult]:
        return self._with_verdict(Verdict.FASTER)

    def speedup(self, ours: ConfigResult, theirs: ConfigResult) -> Speedup:
        """Return the speedup of any of the configs over any other."""
        if ours is self.leader and theirs.key in self.leads:
            return self.leads[theirs.key]
        if theirs is self.leader and ours.key in self.leads:
            return self.leads[ours.key].inverse
        return self._from_row(ours, theirs) or self._budget.speedup(
            self._differences(theirs, [ours])[ours.key]
        )

    def outcome(self, ours: ConfigResult, theirs: ConfigResult) -> Verdict:
        """Return the verdict, for weighing one metric against another.

        Where there is no noise to test, as for an exact size or a single repeat, the figures decide.
        """
        verdict = self.speedup(ours, theirs).verdict
        if verdict is not Verdict.UNCLEAR or any(
            len(set(self._series(r).values())) > 1 for r in (ours, theirs)
        ):
            return verdict
        gain = self._differences(theirs, [ours])[ours.key].gain.mean
        if abs(gain) <= math.log1p(self._plan.policy.tolerance / 2):
            return Verdict.SAME
        return Verdict.FASTER if gain > 0 else Verdict.SLOWER

    def _with_verdict(self, verdict: Verdict) -> list[ConfigResult]:
        return [r for r in self.ordered if r.key in self.leads and self.leads[r.key].verdict is verdict]

    def _in_order(self, results: Sequence[ConfigResult]) -> list[ConfigResult]:
        """Sort the best first: in one workload by the speedups, which are paired, and else by the means."""
        in_one_workload = len({result.workload for result in results}) == 1
        if self._is_sweeps_own and in_one_workload and all(result.number("speedup") for result in results):
            return sorted(results, key=lambda result: -result.values["speedup"])
        metric = self.objective.metric
        return sorted(results, key=lambda result: result.values[metric], reverse=self.objective.maximize)

    def _lead_with(self, leader: ConfigResult, field: Sequence[ConfigResult]) -> None:
        others = [result for result in field if result is not leader]
        differences = self._differences(leader, others)
        # The leader was picked because it led, so all comparisons with it share one error rate.
        self._budget = error_budget(self._plan.policy, len(others), differences.values())
        self.leader = leader
        self.leads: dict[str, Speedup] = {}
        for other in others:
            judged = self._from_row(leader, other)
            self.leads[other.key] = judged or self._budget.speedup(differences[other.key]).inverse

    def _from_row(self, ours: ConfigResult, theirs: ConfigResult) -> Speedup | None:
        """Return the speedup that the results already hold, if one config is the other's baseline."""
        if not self._is_sweeps_own:
            return None
        if ours.workload == theirs.key:
            return ours.speedup
        return theirs.speedup.inverse if theirs.workload == ours.key and theirs.speedup else None

    def _series(self, result: ConfigResult) -> Series:
        return self._values.get(result.key) or {-1: result.values[self.objective.metric]}

    def _differences(self, reference: ConfigResult, others: Sequence[ConfigResult]) -> dict[str, Difference]:
        """Compare configs with a reference: repeat by repeat wherever the repeats pair."""
        maximize, policy, theirs = self.objective.maximize, self._plan.policy, self._series(reference)
        partners = {other.key: self._series(other) for other in others if self._pair_up(reference, other)}
        step = self._plan.resolution(self.objective.metric)
        found = paired(theirs, partners, maximize, policy, step)
        for other in others:
            if other.key not in found:
                found[other.key] = unpaired(self._series(other).values(), theirs.values(), maximize, step)
        return found

    def _pair_up(self, one: ConfigResult, other: ConfigResult) -> bool:
        if one.workload == other.workload or self._plan.race_of(one.key) == self._plan.race_of(other.key):
            return True
        ours, theirs = (self._repeats.blocks.get(result.key, {}) for result in (one, other))
        return len(ours) > 1 and ours == theirs


def front(results: Sequence[ConfigResult], rankings: Sequence[MetricOrder]) -> list[ConfigResult]:
    """Return the configs that no other beats in one metric without losing in another, by the first metric.

    `rankings` holds a ranking of `results` for each metric. A difference that is `same` is no loss, and an
    `unclear` one is a loss if it was measured as one.
    """
    objectives = [ranking.objective for ranking in rankings]
    signs = np.array([-1 if objective.maximize else 1 for objective in objectives])
    costs = signs * np.array([[r.values[o.metric] for o in objectives] for r in results], dtype=float)
    order = sorted(range(len(results)), key=lambda index: tuple(costs[index]))
    leaders = undominated(costs, order)

    def dominates(better: int, worse: int) -> bool:
        has_won = False
        for metric, ranking in enumerate(rankings):
            verdict = ranking.outcome(results[better], results[worse])
            looks_worse = costs[better, metric] > costs[worse, metric]
            if verdict is Verdict.SLOWER or (verdict is Verdict.UNCLEAR and looks_worse):
                return False
            has_won |= verdict is Verdict.FASTER
        return has_won

    kept, leading_costs = [], costs[leaders]
    for index in order:
        # No verdict of `same` spans a quarter of a value, so only these can dominate. The clearest go first.
        gaps = ((leading_costs - costs[index]) / (np.abs(costs[index]) + 1e-300)).max(axis=1)
        rivals = [leaders[place] for place in np.argsort(gaps)[: np.count_nonzero(gaps <= 0.25)]]
        if not any(rival != index and dominates(rival, index) for rival in rivals):
            kept.append(results[index])
    return kept or [results[index] for index in leaders]  # verdicts can form a circle


def undominated(costs: np.ndarray, order: Sequence[int]) -> list[int]:
    """Return the rows of `costs` that no other is below in one column and above in none."""
    found: list[int] = []
    for index in order:  # sorted, so none can be dominated by a later one
        others = costs[found]
        if not ((others <= costs[index]).all(axis=1) & (others < costs[index]).any(axis=1)).any():
            found.append(index)
    return found
