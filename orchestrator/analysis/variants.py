"""Each variant against its baselines, over all workloads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from orchestrator.analysis.space import Point, Space, groups
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Verdict


@dataclass(frozen=True)
class VariantSummary:
    label: str
    compared: list[ConfigResult]  # its configs that are `ok` and have a verdict; never empty
    others: int  # how many of its configs are not among those

    @property
    def verdicts(self) -> dict[Verdict, int]:
        found = Counter(result.verdict for result in self.compared)
        return {verdict: found[verdict] for verdict in Verdict}

    @property
    def speedups(self) -> list[float]:
        return [result.values["speedup"] for result in self.compared]

    @property
    def mean(self) -> float:
        """The geometric mean of the speedups, unclear ones included."""
        return geometric_mean(self.speedups) if min(self.speedups) > 0 else 0.0


def variant_summaries(space: Space, candidates: Sequence[Point]) -> list[VariantSummary]:
    """Summarise each variant from those of its configs that may win, the highest mean first."""
    allowed, found = set(candidates), []
    for points in groups(space.points, space.variant):
        compared = [p.result for p in points if p in allowed and p.status is Status.OK and p.result.verdict]
        if compared:
            label = points[0].label(space.variant_names)
            found.append(VariantSummary(label, compared, len(points) - len(compared)))
    return sorted(found, key=lambda summary: -summary.mean)
