"""Choosing plots for a sweep from the shape of its grid and the names of its metrics."""

import re
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.series import Samples
from orchestrator.analysis.space import Point, Space, count, groups, measured, partners
from orchestrator.model import plots
from orchestrator.model.columns import GB_PER_S, ROOFLINE, TFLOPS
from orchestrator.model.plots import Plot
from orchestrator.model.question import Better, Objective
from orchestrator.model.ranks import EFFICIENCY, SCALING_AXIS, WEAK_EFFICIENCY, split_rank
from orchestrator.model.units import can_convert
from orchestrator.report.charts import serving

Choice = tuple[Plot, list[Point]]
MEMORY = re.compile(r"(^|_)(mem|memory|peak|vram|rss)(_|$)", re.IGNORECASE)
NOT_A_SIZE = re.compile(r"bandwidth|per_s|bps|flops|free|saved|clock", re.IGNORECASE)
MOST_CURVES, MOST_SERIES, MOST_UNRANKED, MOST_FRONTS = 2, 6, 3, 5
PEAK_NOISE = 1.1  # a process's own size moves by a few percent from noise, which is no trade-off
FEWEST_TIMINGS = 10


def choose(run_data: RunData, samples: Samples) -> Iterator[Choice]:
    """Yield each plot with its configs. One that failed before it gave a benchmark is in none."""
    for plot, points in candidates(run_data, samples):
        yield plot, [point for point in points if not run_data.space.lacks_benchmark(point)] or points


def candidates(run_data: RunData, samples: Samples) -> Iterator[Choice]:
    space, points, objective = run_data.space, run_data.space.points, run_data.plan.question.objective
    metrics = [m for m in run_data.leading_metrics or ["trial__task_s"] if measured(points, m)]
    if space.plan.is_search and objective and any(point.result.is_screened for point in points):
        # Its configs lie far apart in the grid, and so on no line.
        if finalists := [p for p in points if p.value(objective.metric) and not p.result.is_screened]:
            knobs = [axis for axis in space.plan.varying if axis not in (space.each or ())]
            yield replace(plots.bars(objective.metric, by=knobs), title="The finalists"), finalists
        return
    sizes = scaling_axes(space)
    if space.plan.is_load:
        yield from ((plot, points) for plot in serving.under_load(space))
    axes = independent(space, [*sizes, *by_size(space, space.plan.varying)])
    has_speedups = bool(space.variant) and measured(points, "speedup")
    # Speedups show who wins only where each workload has one baseline.
    if metrics and len(axes) > 1 and not (has_speedups and space.is_by_baseline):
        yield plots.heatmap(metrics[0], x=axes[0], y=axes[1]), points
    if has_speedups:
        across = [axis for axis in sizes if axis in space.workload] or by_size(space, space.workload)
        if not space.is_by_baseline and len(axes) > 1:
            across = across or axes
        yield plots.heatmap(x=across[:1], y=[a for a in space.variant if a not in across[:1]]), points
    for metric in metrics[: 1 if objective else MOST_UNRANKED]:
        yield from scaling(space, metric, sizes)
    yield from rooflines(run_data, metrics[: 1 if objective else MOST_UNRANKED])
    rank_axis = next(filter(None, (result.values.get(SCALING_AXIS) for result in run_data.results)), None)
    if objective and rank_axis:
        yield from by_ranks(space, objective, rank_axis)
    if objective and measured(points, objective.metric):
        yield from ((trade_off(space, objective, cost), points) for cost in costs(run_data, objective))
    # A recorded series was kept to be looked at. Timings are worth a plot if there are enough to show drift.
    kinds = [k for k in samples.kinds.values() if k.longest >= (FEWEST_TIMINGS if k.timed else 2)]
    kinds = [kind for kind in kinds if split_rank(kind.name)[1] is None]
    if space.plan.is_load:
        kinds = [kind for kind in kinds if kind.name in serving.SERIES]
    for kind in sorted(kinds, key=lambda kind: kind.timed)[:MOST_SERIES]:
        yield plots.series(kind.name, by=lines(space, [])), points


def rooflines(run_data: RunData, drawn: list[str]) -> Iterator[Choice]:
    """A roofline for each timing. With only one of `flops` and `bytes` it has bars of its share."""
    space = run_data.space
    for share in (name for name in run_data.metrics if name.endswith(ROOFLINE)):
        name, by = share.removesuffix(ROOFLINE), lines(space, [])
        rates = [name + TFLOPS, name + GB_PER_S]
        if any(all(map(point.value, rates)) for point in space.points):
            yield Plot("roofline", f"Roofline of {name}", metrics=rates, by=by), space.points
        elif share not in drawn and measured(space.points, share):
            yield plots.bars(share, by=by), space.points


def by_ranks(space: Space, objective: Objective, axis: str) -> Iterator[Choice]:
    """Scaling efficiency. A time can be read in two ways, so it gets a plot for each."""
    if objective.maximize:
        readings = {EFFICIENCY: f"if {objective.metric} counts the work of all ranks"}
    else:
        readings = {
            EFFICIENCY: "if the ranks share a fixed total",
            WEAK_EFFICIENCY: "if each rank's work is fixed",
        }
    for metric, reading in readings.items():
        plot = plots.curves(metric, x=axis, by=lines(space, [axis]))
        yield replace(plot, title=f"Scaling efficiency, {reading}"), space.points


def by_size(space: Space, axes: list[str]) -> list[str]:
    return sorted(axes, key=lambda axis: -count(space.points, [axis]))


def independent(space: Space, axes: list[str]) -> list[str]:
    """Of axes that move in step, only the first."""
    kept: list[str] = []
    for axis in dict.fromkeys(axes):
        if not partners(space.points, [axis], kept):
            kept.append(axis)
    return kept


def scaling_axes(space: Space) -> list[str]:
    """The numeric axes along which some line has two points or more, the best one first."""
    found = [axis for axis in by_size(space, space.numeric) if on_lines(space, axis, 2)]
    return independent(space, sorted(found, key=lambda axis: axis in space.variant))


def others(space: Space, axis: str) -> list[str]:
    in_step = space.in_step(space.points, axis)
    return [other for other in space.plan.varying if other != axis and other not in in_step]


def on_lines(space: Space, axis: str, fewest: int) -> list[Point]:
    """The points of the lines along `axis` that have at least `fewest`."""
    if space.in_step(space.points, axis):  # any two unrelated shapes look zipped
        fewest = max(fewest, 3)
    placed = [point for point in space.points if point.config[axis] is not None]
    return [point for line in groups(placed, others(space, axis)) if len(line) >= fewest for point in line]


def lines(space: Space, taken: list[str]) -> list[str]:
    """The axes whose values are to be compared within a panel."""
    free = others(space, taken[0]) if taken else space.plan.varying
    words = by_size(space, [axis for axis in free if axis not in space.numeric])
    return [axis for axis in space.variant if axis in free] or words[:1] or by_size(space, free)[-1:]


def scaling(space: Space, metric: str, sizes: list[str]) -> Iterator[Choice]:
    """Curves where there is an axis to draw them along, and bars for the configs that lie on none."""
    left = set(space.points)
    for place, axis in enumerate(sizes[:MOST_CURVES]):
        if measured(points := on_lines(space, axis, 3 if place else 2), metric):
            yield plots.curves(metric, x=axis, by=lines(space, [axis])), points
            left -= set(points)
    # With its whole workload, so that each bar has its baseline beside it.
    workloads = {point.key(space.workload) for point in left}
    if measured(points := [p for p in space.points if p.key(space.workload) in workloads], metric):
        yield plots.bars(metric, by=lines(space, [])), points


def costs(run_data: RunData, objective: Objective) -> list[Objective]:
    """Return what to weigh the objective against: the sweep's own costs, and failing those its memory."""
    space, declared = run_data.space, run_data.plan.question.costs

    def differs(name: str, factor: float = 1) -> bool:
        ends = space.extent(name)
        return name != objective.metric and bool(ends) and ends[1] > factor * ends[0]

    own = [Objective(name, better is Better.HIGHER) for name, better in declared.items() if better]
    if found := [cost for cost in own if differs(cost.metric)]:
        return found[:MOST_FRONTS]
    sizes = [name for name in run_data.leading_metrics if is_size(name, space) and differs(name)]
    # A server's process does not tell what its requests take, and the host's memory is not what a GPU lacks.
    if not own and not space.plan.is_load:
        on_gpu = ["gpu__framework_peak_gb", "gpu__memory_peak_gb"]
        peaks = on_gpu if any(map(space.extent, on_gpu)) else ["host__memory_peak_gb"]
        sizes += [name for name in peaks if differs(name, PEAK_NOISE)]
    return [Objective(name, False) for name in sizes[:1]]


def is_size(name: str, space: Space) -> bool:
    is_shown_in_bytes = name in space.plan.show and can_convert(space.plan.units.get(name, ""), "B")
    return bool(MEMORY.search(name) or is_shown_in_bytes) and not NOT_A_SIZE.search(name)


def trade_off(space: Space, objective: Objective, cost: Objective) -> Plot:
    """A front for each workload. Among them all, the easiest workload would be the whole front."""
    plot = plots.pareto(minimize=[cost.metric, objective.metric], by=lines(space, []))
    each = space.workload if space.variant else []
    if space.plan.benchmarks > 1:  # they measure different things
        each = list(dict.fromkeys([*each, *space.plan.apart]))
    return replace(plot, maximize=[cost.maximize, objective.maximize], each=each)
