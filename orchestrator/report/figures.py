"""From plots, declared or automatic, to figures: each a title and one or more pictures."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from orchestrator.analysis.evidence import Evidence
from orchestrator.analysis.ranking import is_number
from orchestrator.analysis.series import Samples, Series
from orchestrator.analysis.space import Point, groups, telling
from orchestrator.errors import BadInput, unknown
from orchestrator.plan.names import metric_column
from orchestrator.plan.plots import Plot
from orchestrator.report import automatic, provenance, theme
from orchestrator.report.charts import bars, curves, heatmap, pareto, series
from orchestrator.report.charts.common import Drawing, Spec
from orchestrator.report.layout import Sheet, sheets
from orchestrator.report.text import short

CHARTS = {"heatmap": heatmap, "curves": curves, "bars": bars, "pareto": pareto, "series": series}
WIDTH = 1080
LINE_CHANNELS = ("color", "shape", "strokeDash")
# What one figure may add to the page. The table has every config whatever these cut.
MOST_PICTURES, MOST_MARKS = 100, 30_000


@dataclass(frozen=True)
class Picture:
    label: str  # tells it from the figure's other pictures
    spec: Spec
    heading: Spec  # what an exported picture needs to stand alone
    marks: int


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str = ""
    pictures: list[Picture] = field(default_factory=list)
    left_out: int = 0  # pictures
    problem: str | None = None


def figures(evidence: Evidence) -> list[Figure]:
    """The speedup heatmap, then the sweep's own plots, then the automatic ones that they do not replace."""
    artist, declared = Artist(evidence), evidence.plan.plots
    own = [artist.figure(plot, artist.space.points) for plot in declared]
    drawn = [plot for plot, figure in zip(declared, own, strict=True) if figure.pictures]
    replaced = {artist.topic(part) for plot in drawn for part in plot.parts or [plot]}
    chosen = automatic.choose(evidence, artist.space, artist.samples)
    rest = [
        (plot, artist.figure(plot, points)) for plot, points in chosen if artist.topic(plot) not in replaced
    ]
    first = sum(plot.kind == "heatmap" for plot, _ in rest)
    return [*(figure for _, figure in rest[:first]), *own, *(figure for _, figure in rest[first:])]


class Artist:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.space, self.samples = evidence, evidence.space, Samples(evidence)
        self.source = provenance.one_line(evidence)
        self._series: dict[str, Series] = {}

    def topic(self, plot: Plot) -> tuple[str, frozenset[str]]:
        return plot.kind, frozenset(map(self._column, plot.metrics))

    def _column(self, metric: str) -> str:
        stored = metric_column(metric, self.evidence.plan.axes)
        return stored if stored in self.evidence.numeric and metric != "speedup" else metric

    def figure(self, plot: Plot, points: Sequence[Point]) -> Figure:
        title = short(plot.title or default_title(plot), 160)
        try:
            parts = [self._resolved(part) for part in plot.parts or [plot]]
            pages = list(self._pages(plot, parts, points))
        except BadInput as error:
            return Figure(title, problem=str(error))
        if not pages:
            return Figure(title, problem="no config of this run has the values that it asks for")
        captions = (text for _, page in pages for s in page for text in CHARTS[s.plot.kind].caption(s))
        caption, pictures, marks = " ".join(dict.fromkeys(captions)), [], 0
        for label, page in pages[:MOST_PICTURES]:
            pictures.append(self._picture(title, caption, short(label, 140), page))
            if (marks := marks + pictures[-1].marks) > MOST_MARKS:
                break
        return Figure(title, caption, pictures, len(pages) - len(pictures))

    def _resolved(self, plot: Plot) -> Plot:
        """With its metrics under their columns' names."""
        if plot.kind == "series":
            if (name := plot.metrics[0]) not in self.samples.kinds:
                raise unknown("series", name, self.samples.kinds)
            if name not in self._series:
                self._series[name] = self.samples.named(name)
            return plot
        metrics, numeric = list(map(self._column, plot.metrics)), self.evidence.numeric
        for metric in metrics:
            if metric not in numeric:
                raise unknown("numeric column", metric, [name for name in numeric if "__" not in name])
            if not automatic.measured(self.space.points, metric):
                raise BadInput(f"no config has a value for {metric}")
        return replace(plot, metrics=metrics)

    def _pages(
        self, plot: Plot, parts: list[Plot], points: Sequence[Point]
    ) -> Iterator[tuple[str, list[Sheet]]]:
        points = selected(replace(plot, kind=""), points)
        named = telling(points, plot.each) or plot.each
        for group in groups(points, plot.each):
            columns = [sheets(part, self.space, own) for part in parts if (own := selected(part, group))]
            for row in zip_longest(*columns):
                page = [sheet for sheet in row if sheet]
                yield f"{self._label(group, named, page)} {page[0].label}".strip(), page

    def _label(self, group: list[Point], named: list[str], page: list[Sheet]) -> str:
        """What the picture's configs share, which its panels and lines therefore do not say."""
        placed = {axis for sheet in page for axis in (*sheet.plot.x, *sheet.plot.by)}
        points = [point for sheet in page for point in sheet.points] if not page[0].label else group
        first = points[0]
        shared = [
            axis
            for axis in self.space.plan.varying
            if axis not in placed
            and first.config[axis] is not None
            and all(point.ranks[axis] == first.ranks[axis] for point in points)
        ]
        return first.label(list(dict.fromkeys([*named, *shared])))

    def _picture(self, title: str, caption: str, label: str, page: list[Sheet]) -> Picture:
        drawings = [Drawing(WIDTH // len(page), f"labels{index}_") for index in range(len(page))]
        blocks = [
            series.draw(sheet, drawing, self.samples.kinds[sheet.metric], self._series[sheet.metric])
            if sheet.plot.kind == "series"
            else CHARTS[sheet.plot.kind].draw(sheet, drawing)
            for sheet, drawing in zip(page, drawings, strict=True)
        ]
        if len(page) > 1:
            for block, sheet in zip(blocks, page, strict=True):
                block["title"] = short(sheet.plot.title or default_title(sheet.plot), 70)
        same_colours = all(drawing.legend == drawings[0].legend for drawing in drawings)
        spec = {
            "hconcat": blocks,
            "resolve": {"scale": dict.fromkeys(LINE_CHANNELS, "shared" if same_colours else "independent")},
            "params": [param for drawing in drawings for param in drawing.params],
            "config": theme.CONFIG,
        }
        notes = [*textwrap.wrap(caption, 125), self.source]
        heading = theme.HEADING | {"text": title + (f": {label}" if label else ""), "subtitle": notes}
        return Picture(label, spec, heading, sum(drawing.marks for drawing in drawings))


def selected(plot: Plot, points: Sequence[Point]) -> list[Point]:
    for axis, values in plot.only.items():
        allowed = set(map(json.dumps, values))
        points = [point for point in points if json.dumps(point.config[axis]) in allowed]
    return [point for point in points if plot.kind != "curves" or is_number(point.config[plot.x[0]])]


def default_title(plot: Plot) -> str:
    if plot.parts:
        return " and ".join(map(default_title, plot.parts))
    if plot.kind == "pareto":
        return f"Pareto front of {' and '.join(plot.metrics)}"
    if plot.kind == "heatmap" and plot.metrics == ["speedup"]:
        return "Speedup over the baseline"
    along = {"series": ["step"], "curves": plot.x, "bars": plot.by[:1], "heatmap": plot.by + plot.x}[
        plot.kind
    ]
    return plot.metrics[0] + (f" by {' and '.join(along)}" if along else "")
