"""The grid as a space: where each config lies on each axis, and what role each axis has."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.analysis.ranking import is_number
from orchestrator.model.columns import Row
from orchestrator.model.config import Config
from orchestrator.model.plan import Plan


@dataclass(frozen=True, eq=False)
class Point:
    index: int  # in results.parquet
    row: Row
    config: Config  # as the task got it; the row holds lists and mixed types as text
    ranks: dict[str, int]  # of its values along the axes. Unlike the values, these always sort and hash.

    def key(self, axes: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(self.ranks.__getitem__, axes))

    def value(self, metric: str) -> float | None:
        """The metric, if the config has finished and it is a finite number."""
        value = self.row.get(metric)
        return value if self.row["status"] == "ok" and is_number(value) else None

    @property
    def is_baseline(self) -> bool:
        return bool(self.row.get("config__baseline") == self.row["config__id"])

    def label(self, axes: Sequence[str]) -> str:
        """None stands for "does not apply", and is left out unless nothing else is left."""
        named = [axis for axis in axes if self.config[axis] is not None] or axes[:1]
        return " ".join(f"{axis}={self.config[axis]}" for axis in named)


class Space:
    def __init__(self, plan: Plan, rows: Sequence[Row]) -> None:
        self.plan = plan
        self._keys: dict[tuple[str, ...], list[tuple[int, ...]]] = {}
        self._extents: dict[str, list[float]] = {}
        configs = [plan.configs[row["config__id"]] for row in rows]
        values = {axis: {repr(c[axis]): c[axis] for c in configs} for axis in plan.axes}
        self.numeric = [axis for axis in plan.varying if are_numbers(values[axis].values())]
        for axis in self.numeric:
            values[axis] = dict(sorted(values[axis].items(), key=lambda v: (v[1] is not None, v[1] or 0)))
        ranks = {axis: {text: rank for rank, text in enumerate(values[axis])} for axis in plan.axes}
        self.points = [
            Point(index, row, config, {axis: ranks[axis][repr(config[axis])] for axis in plan.axes})
            for index, (row, config) in enumerate(zip(rows, configs, strict=True))
        ]
        self.by_id = {point.row["config__id"]: point for point in self.points}
        pairs = [(self.by_id[key], self.by_id[base]) for key, base in plan.pairs.items()]
        # A variant is what a config changes about its baseline, and a workload is what the two share.
        self.variant = [
            axis for axis in plan.varying if any(a.ranks[axis] != b.ranks[axis] for a, b in pairs)
        ]
        self.workload = [axis for axis in plan.varying if axis not in self.variant]

    def variant_keys(self, axes: Sequence[str]) -> list[tuple[int, ...]]:
        """What `axes` are among the configs that are not baselines, in order."""
        if (name := tuple(axes)) not in self._keys:
            self._keys[name] = sorted({point.key(axes) for point in self.points if not point.is_baseline})
        return self._keys[name]

    def extent(self, metric: str) -> list[float]:
        """The metric's lowest and highest value, if it has any."""
        if metric not in self._extents:
            values = [value for point in self.points if (value := point.value(metric)) is not None]
            self._extents[metric] = [min(values), max(values)] if values else []
        return self._extents[metric]

    def in_step(self, points: Sequence[Point], axis: str) -> list[str]:
        """The sizes that are zipped with `axis`. A curve may cross those, but must not join two models."""
        sizes = (size for size in self.numeric if all(point.config[size] is not None for point in points))
        return partners(points, [axis], sizes)

    def baseline(self, point: Point) -> Point | None:
        return self.by_id.get(point.row.get("config__baseline", ""))


def are_numbers(values: Iterable[Any]) -> bool:
    return all(value is None or (is_number(value) and not isinstance(value, bool)) for value in values)


def groups(points: Iterable[Point], axes: Sequence[str]) -> list[list[Point]]:
    """The points that agree on `axes`, in the axes' order."""
    found = defaultdict(list)
    for point in points:
        found[point.key(axes)].append(point)
    return [found[key] for key in sorted(found)]


def count(points: Iterable[Point], axes: Sequence[str]) -> int:
    return len({point.key(axes) for point in points})


def varies(points: Sequence[Point], axis: str) -> bool:
    return any(point.ranks[axis] != points[0].ranks[axis] for point in points)


def measured(points: Iterable[Point], metric: str) -> bool:
    return any(point.value(metric) is not None for point in points)


def telling(points: Sequence[Point], axes: Sequence[str]) -> list[str]:
    """The axes worth naming. A number that all variants share, and that the words imply, is not one."""
    kept = [axis for axis in axes if varies(points, axis)]
    words = [axis for axis in kept if any(isinstance(point.config[axis], str) for point in points)]
    variants = [point for point in points if not point.is_baseline] or points

    def implied(axis: str) -> bool:
        return not varies(variants, axis) and count(points, [*words, axis]) == count(points, words)

    return [axis for axis in kept if axis in words or not implied(axis)]


def partners(points: Sequence[Point], axes: Sequence[str], among: Iterable[str]) -> list[str]:
    """The axes that move in step with `axes`, as zipped ones do."""
    n = count(points, axes)
    return [a for a in among if a not in axes and 1 < n == count(points, [a]) == count(points, [*axes, a])]
