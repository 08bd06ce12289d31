"""Where variants help and where they hurt."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from orchestrator.analysis.space import Point, Space, groups
from orchestrator.model.columns import Row
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Verdict

COLUMN_ORDER = (Verdict.FASTER, Verdict.SLOWER, Verdict.SAME, Verdict.UNCLEAR)


def slower(results: Iterable[ConfigResult]) -> list[ConfigResult]:
    """Return the variants that are slower than their baselines, the worst first."""
    found = [result for result in results if result.verdict is Verdict.SLOWER]
    return sorted(found, key=lambda result: result.values["speedup"])


def by_axis(results: Sequence[ConfigResult], axes: Sequence[str]) -> list[Row]:
    """Return a row for each value of each axis: its verdicts, and its mean speedup."""
    summary = []
    for axis in axes:
        by_value = defaultdict(list)
        for result in results:
            if result.verdict:
                by_value[result.values[axis]].append(result)
        for value, cases in by_value.items():
            counts = Counter(case.verdict for case in cases)
            row = {"axis": axis, "value": value, "cases": len(cases)}
            row |= {verdict.value: counts[verdict] for verdict in COLUMN_ORDER}
            row["beneficial_share"] = counts[Verdict.FASTER] / len(cases)
            row["geometric_mean_speedup"] = geometric_mean(case.values["speedup"] for case in cases)
            summary.append(row)
    return summary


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


def tally(results: Iterable[ConfigResult]) -> str:
    """Return "3 faster, 1 unclear", or nothing if none has a verdict."""
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])
