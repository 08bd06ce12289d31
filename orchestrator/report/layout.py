"""Sharing a plot's configs out among panels and pictures, so that each config keeps a mark of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.space import Point, Space, count, groups, label_axes, partners, varies
from orchestrator.model.config import grouped
from orchestrator.model.plots import Plot
from orchestrator.model.units import unit_of, with_unit

MOST_PANELS = 6
MOST_COLOURS, MOST_ROWS, MOST_COLUMNS = 14, 30, 14
MOST_CELLS = 300  # of a picture with several heatmaps, which must not run to many screens
COLOURED = ("curves", "series", "latency", "speeds", "prices")
SCATTERED = ("pareto", "roofline")  # these have all their configs in one panel


@dataclass(frozen=True)
class Panel:
    title: str
    points: list[Point]


@dataclass(frozen=True)
class Sheet:
    """What one plot puts in one picture."""

    plot: Plot
    space: Space
    panels: list[Panel]
    label: str  # tells it from the plot's other sheets
    in_step: list[str]  # axes that move with x, and so are not held fixed along it
    disqualified: frozenset[Point] = frozenset()  # the run's configs that are `ok`, and may not win
    beside: Sequence[Point] = ()  # the configs of the picture's other plots of the same kind and metric

    @property
    def points(self) -> list[Point]:
        return [point for panel in self.panels for point in panel.points]

    @property
    def metric(self) -> str:
        return self.plot.metrics[0]

    @property
    def on_one_scale(self) -> list[Point]:
        """The configs that the scale must cover, since panels side by side share it."""
        return [*self.points, *self.beside]

    def titled(self, metric: str) -> str:
        """Return a metric's label or name, with its unit."""
        plan = self.space.plan
        label = plan.labels.get(metric, metric)
        return (
            with_unit(metric, plan.units)
            if label == metric
            else with_unit(label, {label: unit_of(metric, plan.units) or ""})
        )


def sheets(plot: Plot, space: Space, points: Sequence[Point]) -> list[Sheet]:
    free = [a for a in space.plan.varying if a not in (*plot.x, *plot.by) and varies(points, a)]
    in_step = partners(points, plot.x, free)
    if plot.kind == "curves":
        in_step = [axis for axis in space.in_step(points, plot.x[0]) if axis in free]
    free = [axis for axis in free if axis not in in_step]
    if plot.kind in SCATTERED:
        free = []
    elif plot.kind != "heatmap":
        # Variants belong in one panel even if the plot has not named all their axes.
        joined = [a for a in free if a in space.variant and (not plot.by or plot.by[0] in space.variant)]
        plot = replace(plot, by=[*plot.by, *(joined or ([] if plot.by else free[-1:]))])
    plot = replace(plot, by=[*plot.by, *partners(points, plot.by, free)])
    free = [axis for axis in free if axis not in plot.by]
    named = label_axes(points, free)
    panels = [
        Panel(group[0].label(named), piece) for group in groups(points, free) for piece in pieces(plot, group)
    ]
    return [Sheet(plot, space, page, label, in_step) for label, page in pages(plot, panels, named, [])]


def pieces(plot: Plot, points: list[Point]) -> list[list[Point]]:
    """A panel with more lines, rows or columns than can be read becomes several."""
    if plot.kind in SCATTERED:
        return [points]
    found = cut(points, plot.by, MOST_COLOURS if plot.kind in COLOURED else MOST_ROWS)
    if plot.kind == "heatmap":
        return [piece for rows in found for piece in cut(rows, plot.x, MOST_COLUMNS)]
    return found


def cut(points: list[Point], axes: Sequence[str], most: int) -> list[list[Point]]:
    found = groups(points, axes)
    return [
        [p for group in found[start : start + most] for p in group] for start in range(0, len(found), most)
    ]


def fits(plot: Plot, panels: Sequence[Panel]) -> bool:
    if len(panels) > MOST_PANELS:
        return False
    points = [point for panel in panels for point in panel.points]
    if plot.kind == "heatmap":
        return len(panels) == 1 or len(points) <= MOST_CELLS
    return plot.kind not in COLOURED or count(points, plot.by) <= MOST_COLOURS


def pages(
    plot: Plot, panels: list[Panel], axes: list[str], fixed: list[str]
) -> Iterator[tuple[str, list[Panel]]]:
    """Pages end where an outer axis changes, so that each has a plain name."""
    if fits(plot, panels):
        yield panels[0].points[0].label(fixed), panels
    elif len(axes) > 1:
        outer = grouped(panels, lambda panel: panel.points[0].ranks[axes[0]])
        for group in outer.values():
            yield from pages(plot, group, axes[1:], [*fixed, axes[0]])
    else:
        runs: list[list[Panel]] = [[]]
        for panel in panels:
            if not fits(plot, [*runs[-1], panel]):
                runs.append([])
            runs[-1].append(panel)
        for run in runs:
            first, last = run[0].points[0], run[-1].points[-1]
            inner = [a for a in (*axes, *plot.by, *plot.x) if len({p.title for p in run}) == 1 or a in axes]
            span = dict.fromkeys([first.label(inner), last.label(inner)])
            yield f"{first.label(fixed)} {' … '.join(span)}".strip(), run
