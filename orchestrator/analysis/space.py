"""The grid as a space: where each config lies on each axis, and what role each axis has."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from orchestrator.model.columns import is_engines
from orchestrator.model.config import Config, grouped
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.model.values import is_number, number_of
from orchestrator.results.config_result import ConfigResult


@dataclass(frozen=True, eq=False)
class Point:
    """A config's result, and its place in the grid."""

    index: int  # in results.parquet
    result: ConfigResult
    config: Config  # as it is shown: with enums by name, and numbers as they were typed
    ranks: dict[str, int]  # of its values along the axes. Unlike the values, these always sort and hash.

    @property
    def status(self) -> Status:
        return self.result.status

    @property
    def is_baseline(self) -> bool:
        return self.result.values.get("config__baseline") == self.result.key

    def key(self, axes: Iterable[str]) -> tuple[int, ...]:
        """Return what points share if they have the same values on these axes."""
        return tuple(map(self.ranks.__getitem__, axes))

    def position(self, axis: str) -> float | None:
        """Return the point's value on an axis as a number, if it is one or spells one."""
        return as_number(axis, self.config[axis])

    def is_word(self, axis: str) -> bool:
        """Return whether the point's value on an axis speaks for itself, as a number does not."""
        return isinstance(self.config[axis], str) and self.position(axis) is None

    def value(self, metric: str) -> float | None:
        """Return the metric, if the config is `ok` and it is a finite number."""
        return self.result.number(metric) if self.status is Status.OK else None

    def applying(self, axes: Sequence[str]) -> Config:
        """Return its values. An axis that is None does not apply, and is left out if others remain."""
        named = [axis for axis in axes if self.config[axis] is not None] or axes[:1]
        return {axis: self.config[axis] for axis in named}

    def label(self, axes: Sequence[str]) -> str:
        values = self.applying(axes).items()
        return " ".join(f"{a}={value}" for a, value in values if value is not None or not is_engines(a))


class Space:
    """A *workload* is the configs that are ranked together, and a *variant* is what tells them apart.

    Those agree on the axes in `each`, or without it share a baseline.
    """

    def __init__(self, plan: Plan, results: Sequence[ConfigResult], each: Sequence[str] | None) -> None:
        self.plan, self.each = plan, each
        # Each of a report's pictures asks again.
        self.variant_keys, self.extent = cache(self._variant_keys), cache(self._extent)
        self.numeric: list[str] = []  # the varying axes whose values are numbers
        configs = [plan.shown(result.config) for result in results]
        ranks = {}
        for axis in plan.axes:
            values = {repr(config[axis]): config[axis] for config in configs}
            distinct = list(values.values())
            if len(distinct) > 1 and are_numbers(axis, distinct):
                self.numeric.append(axis)
                distinct.sort(key=lambda value: (value is not None, as_number(axis, value) or 0))
            ranks[axis] = {repr(value): rank for rank, value in enumerate(distinct)}
        self.points = [
            Point(index, result, config, {axis: ranks[axis][repr(config[axis])] for axis in plan.axes})
            for index, (result, config) in enumerate(zip(results, configs, strict=True))
        ]
        self.by_id = {point.result.key: point for point in self.points}
        self.workloads = self._by_workload()
        own = [axis for axis in plan.varying if axis not in plan.apart]
        self.variant = [axis for axis in own if any(varies(group, axis) for group in self.workloads.values())]
        self.workload = [axis for axis in plan.varying if axis not in self.variant]

    def _by_workload(self) -> dict[str, list[Point]]:
        """Return the configs that are ranked together. Each benchmark has workloads of its own.

        A config that ended before it gave any benchmark stands last in each workload that it would be in.
        """
        plan, found = self.plan, defaultdict(list)
        each = [] if self.each is None and not plan.baselines and plan.benchmarks > 1 else self.each
        siblings = defaultdict(set)
        for point in sorted(self.points, key=self.lacks_benchmark):
            family = plan.process_of(point.result.workload) if each is None else point.key(each)
            own = f"{family} {point.key(plan.apart)}"
            if not self.lacks_benchmark(point):
                siblings[family].add(own)
            for key in (self.lacks_benchmark(point) and siblings[family]) or [own]:
                found[key].append(point)
        return dict(found)

    @cached_property
    def is_by_baseline(self) -> bool:
        """Whether each workload is one baseline with all its variants."""
        if self.each is None or not self.plan.baselines:
            return bool(self.plan.baselines)
        whole = [[p for p in points if not self.lacks_benchmark(p)] for points in self.workloads.values()]
        baselines = [key for points in whole for key in {point.result.workload for point in points}]
        return len(baselines) == len(set(baselines)) == sum(map(bool, whole))

    def split(self, results: Sequence[ConfigResult]) -> list[list[ConfigResult]]:
        """Return these results by workload if `each` says what one is, and else all together."""
        if self.each is None:
            return [list(results)]
        wanted = set(results)
        found = ([p.result for p in points if p.result in wanted] for points in self.workloads.values())
        return list(filter(None, found))

    def lacks_benchmark(self, point: Point) -> bool:
        """Return whether the config has ended, or is waiting, without any of the run's benchmarks."""
        return point.status is not Status.OK and any(point.config[axis] is None for axis in self.plan.apart)

    @cached_property
    def variant_names(self) -> list[str]:
        """The axes that name a variant."""
        return label_axes(self.points, self.variant)

    @cached_property
    def baseline_names(self) -> list[str]:
        """The axes that name a baseline: only the first, if all are words and it tells which is meant."""
        axes, baselines = self.variant_names, [point for point in self.points if point.is_baseline]
        if self.plan.draw or not all(point.is_word(axis) for point in baselines for axis in axes):
            return axes
        own = {point.key(axes[:1]) for point in baselines}
        namesakes = [point for point in self.points if point.key(axes[:1]) in own]
        return axes[:1] if count(namesakes, axes) == len(own) else axes

    @cached_property
    def workload_names(self) -> list[str]:
        """The axes that name a workload, with those on which the workloads' baselines differ."""
        baselines = [point for point in self.points if point.is_baseline and self.is_by_baseline]
        return [axis for axis in self.plan.varying if axis in self.workload or varies(baselines, axis)]

    def _variant_keys(self, axes: tuple[str, ...]) -> list[tuple[int, ...]]:
        """Return the distinct keys on `axes` of the configs that are not baselines, in order."""
        return sorted({point.key(axes) for point in self.points if not point.is_baseline})

    def _extent(self, metric: str) -> list[float]:
        """Return the metric's lowest and highest value, or nothing if it has none."""
        values = [value for point in self.points if (value := point.value(metric)) is not None]
        return [min(values), max(values)] if values else []

    def in_step(self, points: Sequence[Point], axis: str) -> list[str]:
        """Return the numeric axes that are zipped with `axis`, which a curve along it need not hold fixed."""
        sizes = (size for size in self.numeric if all(point.config[size] is not None for point in points))
        return partners(points, [axis], sizes)

    def baseline(self, point: Point) -> Point | None:
        return self.by_id.get(self.plan.baseline_of(point.result.key) or "")


def as_number(axis: str, value: Any) -> float | None:
    """The engine's axes hold names, such as a commit's, even where those are all digits."""
    number = number_of(value) if isinstance(value, str) and not is_engines(axis) else value
    return number if is_number(number) else None


def are_numbers(axis: str, values: Iterable[Any]) -> bool:
    """Return whether each of these distinct values has a place of its own on a line of numbers."""
    numbers = [as_number(axis, value) for value in values if value is not None]
    return None not in numbers and len(set(numbers)) == len(numbers)


def groups(points: Iterable[Point], axes: Sequence[str]) -> list[list[Point]]:
    """Group the points that agree on `axes`, in the order of those axes' values."""
    found = grouped(points, lambda point: point.key(axes))
    return [found[key] for key in sorted(found)]


def count(points: Iterable[Point], axes: Sequence[str]) -> int:
    """Return how many combinations of values the points have on `axes`."""
    return len({point.key(axes) for point in points})


def varies(points: Sequence[Point], axis: str) -> bool:
    return any(point.ranks[axis] != points[0].ranks[axis] for point in points)


def measured(points: Iterable[Point], metric: str) -> bool:
    return any(point.value(metric) is not None for point in points)


def label_axes(points: Sequence[Point], axes: Sequence[str]) -> list[str]:
    """Return the axes to print in labels.

    Omit `factor` if every variant has factor=5, and the words already identify the baseline. If some variants
    have no factor, omit it only if the first word, such as `method`, tells which.
    """
    kept = [axis for axis in axes if varies(points, axis)]
    words = [axis for axis in kept if any(point.is_word(axis) for point in points)]
    variants = [point for point in points if not point.is_baseline] or points

    def implied(axis: str) -> bool:
        with_axis = [point for point in variants if point.config[axis] is not None] or variants
        telling = words[:1] if varies(variants, axis) else words
        return not varies(with_axis, axis) and count(points, [*telling, axis]) == count(points, telling)

    return [axis for axis in kept if axis in words or not implied(axis)]


def partners(points: Sequence[Point], axes: Sequence[str], among: Iterable[str]) -> list[str]:
    """Return those of `among` that move in step with `axes`, as zipped ones do."""
    n = count(points, axes)
    return [a for a in among if a not in axes and 1 < n == count(points, [a]) == count(points, [*axes, a])]
