"""The pieces that the answer is built from: the names of configs and workloads, and their figures."""

from collections.abc import Sequence

from orchestrator.analysis import words
from orchestrator.analysis.changes import MetricWords
from orchestrator.analysis.conclusion import Conclusion, GroupOutcome
from orchestrator.analysis.space import Space
from orchestrator.model.columns import is_engines
from orchestrator.model.config import Config
from orchestrator.model.constraint import joined
from orchestrator.model.plan import VARIANT
from orchestrator.model.question import Better, Objective
from orchestrator.results.config_result import ConfigResult


class Phrases:
    def __init__(self, conclusion: Conclusion, space: Space) -> None:
        assert conclusion.objective
        self.conclusion, self.space = conclusion, space
        self.metric = conclusion.objective.metric
        self.objective = MetricWords(space.plan, conclusion.objective)
        self.goal = f"{'highest' if conclusion.objective.maximize else 'lowest'} {self.objective.name}"
        self.constraint = joined([text for text in (conclusion.require, conclusion.where) if text])
        self.with_constraint = f" with {self.constraint}" if self.constraint else ""
        # Whether the question is about the metric that the rows' speedups are of.
        self.is_sweeps_own = conclusion.objective == space.plan.question.objective

    def cost(self, name: str) -> MetricWords:
        goal = Objective(name, self.conclusion.costs.get(name) is Better.HIGHER)
        return MetricWords(self.space.plan, goal, is_cost=True)

    def named(self, values: Config) -> str:
        """Return some axes' values, by the sweep's labels where it has them."""
        labels = self.space.plan.labels | ({VARIANT: "`{}`"} if self.space.plan.is_ab else {})

        def one(axis: str, value: object) -> str:
            if not (label := labels.get(axis)):
                return f"{axis}={value}"
            return label.replace("{}", str(value)) if "{}" in label else f"{label} {value}"

        parts = [
            one(axis, value) for axis, value in values.items() if value is not None or not is_engines(axis)
        ]
        has_words = any(" " in labels.get(axis, "") or "{}" not in labels.get(axis, "{}") for axis in values)
        return words.listed(parts) if has_words else " ".join(parts)

    def label(self, result: ConfigResult, axes: Sequence[str]) -> str:
        return self.named(self.space.by_id[result.key].applying(axes))

    def in_workload(self, result: ConfigResult) -> str:
        is_baseline = self.space.by_id[result.key].is_baseline
        return self.label(result, self.space.baseline_names if is_baseline else self.space.variant_names)

    def variant(self, result: ConfigResult) -> str:
        """Return a config's name within its workload."""
        return self.in_workload(result) or self.config(result)

    def at(self, result: ConfigResult) -> str:
        """Return " at " and the config's workload, or nothing if there is only one."""
        workload = self.label(result, self.space.workload_names)
        return f" at {workload}" if workload else ""

    def config(self, result: ConfigResult) -> str:
        """Return a config's name within the run."""
        if self.space.variant_names:
            return self.in_workload(result) + self.at(result)
        return self.label(result, self.space.plan.varying) or "the only config"

    def scope(self, standing: GroupOutcome) -> str:
        return self.named(standing.scope) or "the other configs"

    def value(self, result: ConfigResult) -> str:
        return self.objective.value(result.values.get(self.metric))

    def value_with_interval(self, result: ConfigResult) -> str:
        ends = [self.objective.value(end) for end in result.interval(self.metric) or ()]
        return self.value(result) + (" ({} to {})".format(*ends) if len(set(ends)) == 2 else "")
