"""Each variant's record against its baselines, over all workloads."""

from collections import Counter
from dataclasses import dataclass
from statistics import geometric_mean

from orchestrator.analysis.space import Point, Space, groups, telling

VERDICTS = ("faster", "same", "unclear", "slower")


@dataclass(frozen=True)
class VariantSummary:
    label: str
    compared: list[Point]  # never empty
    others: int  # its configs that have no comparison

    @property
    def verdicts(self) -> dict[str, int]:
        found = Counter(point.row["verdict"] for point in self.compared)
        return {verdict: found[verdict] for verdict in VERDICTS}

    @property
    def speedups(self) -> list[float]:
        return [point.row["speedup"] for point in self.compared]

    @property
    def mean(self) -> float:
        return geometric_mean(self.speedups) if min(self.speedups) > 0 else 0.0


def is_compared(point: Point) -> bool:
    return point.row["status"] == "ok" and bool(point.row.get("verdict"))


def records(space: Space) -> list[VariantSummary]:
    """The highest geometric mean first."""
    axes = telling(space.points, space.variant)
    found = []
    for points in groups(space.points, space.variant):
        if compared := list(filter(is_compared, points)):
            found.append(VariantSummary(points[0].label(axes), compared, len(points) - len(compared)))
    return sorted(found, key=lambda record: -record.mean)
