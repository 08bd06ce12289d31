"""The pieces that the answer is built from: a config's name, a metric's value, a standing in one line."""

from collections.abc import Sequence

from orchestrator.analysis import words
from orchestrator.analysis.conclusion import Conclusion, GroupOutcome
from orchestrator.analysis.space import Space
from orchestrator.model.config import label
from orchestrator.model.constraint import joined
from orchestrator.model.plan import AB_TIMES, VARIANT
from orchestrator.model.units import time_unit
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Verdict


class Phrases:
    def __init__(self, conclusion: Conclusion, space: Space) -> None:
        assert conclusion.objective
        self.conclusion, self.space = conclusion, space
        self.metric = conclusion.objective.metric
        self.goal = f"{'highest' if conclusion.objective.maximize else 'lowest'} {self.metric}"
        self.tolerance = f"{100 * conclusion.policy.tolerance:g}%"
        limits = [text for text in (conclusion.require, conclusion.where) if text]
        self.constraint = joined(limits)
        is_only_time = space.plan.is_ab and self.metric in AB_TIMES
        self.in_metric = "" if is_only_time else f" in {self.metric}"
        self.with_constraint = f" with {self.constraint}" if limits else ""

    def _label(self, result: ConfigResult, axes: Sequence[str]) -> str:
        point = self.space.by_id[result.key]
        if not self.space.plan.is_ab or VARIANT not in axes:
            return point.label(axes)
        return f"`{point.config[VARIANT]}` {point.label([axis for axis in axes if axis != VARIANT])}".strip()

    def variant(self, result: ConfigResult) -> str:
        """Return a config's name within its workload."""
        return self._label(result, self.space.variant_names) or self.config(result)

    def at(self, result: ConfigResult) -> str:
        """Return " at " and the config's workload, or nothing if there is only one."""
        workload = self._label(result, self.space.workload_names)
        return f" at {workload}" if workload else ""

    def config(self, result: ConfigResult) -> str:
        """Return a config's name within the run."""
        if self.space.variant_names:
            return self._label(result, self.space.variant_names) + self.at(result)
        return self._label(result, self.space.plan.varying) or "the only config"

    def scope(self, standing: GroupOutcome) -> str:
        return label(standing.scope, standing.scope) if standing.scope else "otherwise"

    def value(self, result: ConfigResult, metric: str | None = None) -> str:
        """Return an estimate with its unit; by default the objective's."""
        metric = metric or self.metric
        if time := self._time(result.values.get(metric), metric):
            return time
        unit = self.conclusion.units.get(metric)
        return words.number(result.values.get(metric)) + (f" {unit}" if unit else "")

    def value_with_interval(self, result: ConfigResult) -> str:
        interval = result.interval(self.metric)
        ends = [self._time(end, self.metric) or words.number(end) for end in interval or ()]
        return self.value(result) + (" (95% interval {} to {})".format(*ends) if ends else "")

    def _time(self, value: object, metric: str) -> str | None:
        """In the answer of `ab`, return a time in the unit that suits its size."""
        unit = time_unit(metric, self.conclusion.units) if self.space.plan.is_ab else None
        return words.in_handy_unit(value, unit) if unit and isinstance(value, float) else None

    def costs(self, result: ConfigResult, against: ConfigResult | None = None) -> str:
        """Return the costs that were measured for a config, each beside its baseline's."""
        found = []
        for name in self.conclusion.costs:
            if result.values.get(name) is None or name == self.metric:
                continue
            text = f"{name} {self.value(result, name)}"
            if against and against is not result and against.values.get(name) is not None:
                text += f" (baseline {words.number(against.values[name])})"
            found.append(text)
        return ", ".join(found)

    def unmeasured(self, results: Sequence[ConfigResult]) -> list[str]:
        """Return the costs that one of these configs has no value for."""
        found = []
        for name, better in self.conclusion.costs.items():
            # A metric with no direction is only stated, and may not apply to all.
            is_nowhere = all(point.result.values.get(name) is None for point in self.space.points)
            if is_nowhere or (better and any(result.values.get(name) is None for result in results)):
                found.append(name)
        return found

    def rival(self, standing: GroupOutcome, result: ConfigResult, name: str) -> str:
        """Return how a config that did not win compares with the winner: "x is 2.1× slower"."""
        speedup = standing.leads[result.key].inverse
        if speedup.verdict is Verdict.SAME:
            return f"{name} is the same, within {self.tolerance}"
        return f"{name} is {words.known(speedup)}"

    def tie(self, standing: GroupOutcome, result: ConfigResult, name: str) -> str:
        """Return a tied config's name, with what is known of it against the winner."""
        speedup = standing.leads[result.key].inverse
        if speedup.verdict is Verdict.SAME:
            return f"{name} (within {self.tolerance})"
        return f"{name} ({words.known(speedup)})"

    def workload_line(self, standing: GroupOutcome) -> str:
        """Return a workload's winner, its lead and its ties."""
        winner, baseline = standing.winner, standing.baseline
        if not winner and (waiting := [one for one in standing.screened if not one.unmet]):
            sign = -1 if self.conclusion.objective and self.conclusion.objective.maximize else 1
            best = min(waiting, key=lambda one: sign * (one.number(self.metric) or 0))
            return f"not confirmed; try {self.variant(best)}"
        if not winner:
            return "no config may win" if standing.disqualified else "no config has a result"
        name = self._label(winner, self.space.variant_names)  # empty if no axis names a variant
        text = f"{name} at {self.value(winner)}" if name else self.value(winner)
        speedup = standing.speedups.get(winner.key)
        if baseline and baseline.status.lacks_memory:
            text += ", where the baseline does not fit in memory"
        elif speedup and speedup.verdict is Verdict.FASTER:
            text += f", {words.known(speedup)} than the baseline"
        if standing.ties:
            ties = sorted(standing.ties, key=lambda tie: tie is not baseline)
            named = [self.tie(standing, tie, self.variant(tie)) for tie in ties]
            text += f"; tied with {words.and_more(named, 2, joint=', ')}"
        elif winner is baseline and standing.beaten:
            text += f"; next, {self.rival(standing, standing.beaten[0], self.variant(standing.beaten[0]))}"
        return text
