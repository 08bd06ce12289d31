"""Which figures a report has, and how a plot becomes one."""

import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.search import steps
from orchestrator.analysis.series import Samples
from orchestrator.analysis.space import Point, count, groups, measured, varies
from orchestrator.analysis.words import and_more
from orchestrator.errors import BadInput, unknown
from orchestrator.model.columns import metric_column
from orchestrator.model.plan import Plan
from orchestrator.model.plots import Plot
from orchestrator.model.ranks import EFFICIENCY, WEAK_EFFICIENCY
from orchestrator.model.status import Status
from orchestrator.report import automatic, provenance
from orchestrator.report.charts import bars, curves, heatmap, pareto, roofline, search, series, serving
from orchestrator.report.charts.common import HEADING, THEME, Drawing, Spec
from orchestrator.report.layout import SCATTERED, Sheet, sheets
from orchestrator.report.text import short, verdict_word
from orchestrator.stats.verdict import Verdict

CHARTS = {"heatmap": heatmap, "curves": curves, "bars": bars, "pareto": pareto, "series": series}
CHARTS |= dict.fromkeys(serving.KINDS, serving) | {"roofline": roofline}
WIDTH = 1100
LINE_CHANNELS = ("color", "shape", "strokeDash")
# What one figure may add to the page. The table has every config whatever these cut.
MOST_PICTURES, MOST_MARKS = 100, 20_000


@dataclass(frozen=True)
class Picture:
    label: str  # tells it from the figure's other pictures
    spec: Spec
    heading: Spec  # what an exported picture needs to stand alone
    marks: int
    sheets: list[Sheet]  # what it shows


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str = ""
    pictures: list[Picture] = field(default_factory=list)
    left_out: int = 0  # pictures
    problem: str | None = None  # a fault in a declared plot


def figures(run_data: RunData, conclusion: Conclusion) -> list[Figure]:
    """The heatmap, then the sweep's own plots, then the automatic ones that they do not replace."""
    builder, points = FigureBuilder(run_data, conclusion), run_data.space.points
    if not any(point.status is Status.OK for point in points):
        return []  # every plot would be empty, and every metric would look like a mistyped one
    declared = run_data.plan.plots
    own = [builder.figure(plot, points) for plot in declared]
    replaced = {
        builder.topic(part)
        for plot, figure in zip(declared, own, strict=True)
        for part in plot.parts or [plot]
        if figure.pictures and not plot.only and not part.only
    }
    before: list[Figure] = []
    after: list[Figure] = []
    for plot, chosen in automatic.choose(run_data, builder.samples):
        if builder.topic(plot) not in replaced:
            (before if plot.kind == "heatmap" else after).append(builder.figure(plot, chosen))
    return [*before, *own, *after, *builder.of_search()]


class FigureBuilder:
    def __init__(self, run_data: RunData, conclusion: Conclusion) -> None:
        self.run_data, self.space, self.samples = run_data, run_data.space, Samples(run_data)
        left_out = [one.result for standing in conclusion.standings for one in standing.disqualified]
        left_out += [one for standing in conclusion.standings for one in standing.screened if one.unmet]
        self._disqualified = frozenset(self.space.by_id[r.key] for r in left_out if r.status is Status.OK)
        self.source = provenance.one_line(run_data)

    @cached_property
    def _loads(self) -> serving.Loads:
        return serving.Loads(self.run_data)

    def of_search(self) -> Iterator[Figure]:
        plan = self.run_data.plan
        if workloads := steps(self.run_data):
            yield self._alone(
                "The best so far",
                search.PROGRESS,
                partial(search.progress, self.run_data, workloads, self._disqualified),
            )
        if len(plan.importance) > 1:
            yield self._alone(
                "Which axes matter", search.IMPORTANCE, partial(search.importance, plan.importance)
            )

    def _alone(self, title: str, caption: str, draw: Callable[[Drawing], Spec]) -> Figure:
        """Return a figure of one picture, which is of no plot's."""
        drawing = Drawing(WIDTH, {})
        spec = {"hconcat": [draw(drawing)], "params": parameters(drawing.labels), "config": THEME}
        heading = HEADING | {"text": title, "subtitle": [*textwrap.wrap(caption, 125), self.source]}
        return Figure(title, caption, [Picture("", spec, heading, drawing.marks, [])])

    def topic(self, plot: Plot) -> tuple[str, frozenset[str]]:
        """Return what two plots share if one makes the other redundant."""
        return plot.kind, frozenset(map(self._column, plot.metrics))

    def _column(self, metric: str) -> str:
        stored = metric_column(metric, self.run_data.plan.axes)
        return stored if stored in self.run_data.numeric and metric != "speedup" else metric

    def figure(self, plot: Plot, points: Sequence[Point]) -> Figure:
        title, points = short(title_of(plot, self.space.plan), 160), among_only(plot, points)
        try:
            parts = [self._resolved(part, points) for part in plot.parts or [plot]]
        except BadInput as error:
            late = "" if self.run_data.finished else ". Columns from derive= appear when the sweep ends"
            return Figure(title, problem=f"{error}{late}")
        # Such as GPU memory on a CPU, which is no fault of the plot's.
        empty = [
            m for p in parts if p.kind != "series" for m in p.metrics if not measured(self.space.points, m)
        ]
        notes = [f"No config has a value for {metric}." for metric in empty]
        pages = list(self._pages(plot, [p for p in parts if set(empty).isdisjoint(p.metrics)], points))
        if blank := [label for label, page in pages if is_blank(page)]:
            notes.append(f"Not drawn, since no config there has a result: {and_more(blank)}.")
            pages = [(label, page) for label, page in pages if not is_blank(page)]
        if any(point.result.is_screened for _, page in pages for sheet in page for point in sheet.points):
            notes.append("The figures of configs that were only screened are rough; the table names them.")
        if not pages:
            return Figure(title, " ".join(notes) or "No config of this run belongs in this plot.")
        captions = [text for _, page in pages for s in page for text in CHARTS[s.plot.kind].caption(s)]
        caption, pictures, marks = " ".join(dict.fromkeys(captions + notes)), [], 0
        for label, page in pages[:MOST_PICTURES]:
            pictures.append(self._picture(title, caption, short(label, 140), page))
            if (marks := marks + pictures[-1].marks) > MOST_MARKS:
                break
        return Figure(title, caption, pictures, len(pages) - len(pictures))

    def _resolved(self, plot: Plot, points: Sequence[Point]) -> Plot:
        """Return the plot with its metrics under their columns' names. Raise `BadInput` if one is unknown."""
        if plot.kind == "series":
            if plot.metrics[0] not in self.samples.kinds:
                raise unknown("series", plot.metrics[0], self.samples.kinds)
            return plot
        metrics, numeric = list(map(self._column, plot.metrics)), self.run_data.numeric
        for metric in metrics:
            if metric not in numeric:
                raise unknown("numeric column", metric, [name for name in numeric if "__" not in name])
        if plot.kind == "curves" and self._has_no_line(plot.x[0], points):
            return replace(plot, kind="bars", metrics=metrics, x=[], by=[*plot.x, *plot.by])
        if plot.kind == "curves" and count(allowed(plot, points), plot.x) == 1:  # as in a --quick run
            return replace(plot, kind="bars", metrics=metrics, x=[])
        return replace(plot, metrics=metrics)

    def _has_no_line(self, axis: str, points: Sequence[Point]) -> bool:
        """Return whether an axis's values are names, or share a place, as 3.1 and 3.10 do."""
        places = [line[0].position(axis) for line in groups(points, [axis])]
        numbers = [place for place in places if place is not None]
        return not numbers or len(set(numbers)) < len(numbers)

    def _pages(self, plot: Plot, parts: list[Plot], points: list[Point]) -> Iterator[tuple[str, list[Sheet]]]:
        for group in groups(points, plot.each):
            columns = [sheets(part, self.space, own) for part in parts if (own := allowed(part, group))]
            for row in zip_longest(*columns):
                drawn = [sheet for sheet in row if sheet]
                page = [replace(s, disqualified=self._disqualified, beside=beside(s, drawn)) for s in drawn]
                yield f"{self._shared(plot, group, page)} {page[0].label}".strip(), page

    def _shared(self, plot: Plot, group: list[Point], page: list[Sheet]) -> str:
        """Return a label of the axes on which all of the picture's configs agree."""
        placed = {axis for sheet in page for axis in (*sheet.plot.x, *sheet.plot.by)}
        points = group if page[0].label else [point for sheet in page for point in sheet.points]
        free = (axis for axis in self.space.plan.varying if axis not in placed)
        shared = [axis for axis in free if points[0].config[axis] is not None and not varies(points, axis)]
        return points[0].label(list(dict.fromkeys([*plot.each, *shared])))

    def _picture(self, title: str, caption: str, label: str, page: list[Sheet]) -> Picture:
        labels: dict[tuple[str, ...], str] = {}
        drawings = [Drawing(WIDTH // len(page), labels) for _ in page]
        blocks = list(map(self._draw, page, drawings))
        for block, sheet in zip(blocks, page, strict=True):
            if len(page) > 1 and sheet.plot.title:
                block["title"] = short(sheet.plot.title, 140 // len(page))
        alike = len({(sheet.plot.kind, *d.legend) for sheet, d in zip(page, drawings, strict=True)}) == 1
        spec = {
            "hconcat": blocks,
            "resolve": {"scale": dict.fromkeys(LINE_CHANNELS, "shared" if alike else "independent")},
            "params": parameters(labels),
            "config": THEME,
        }
        fixed = self.space.plan.held_fixed
        facts = [f"Metric: {self._metrics(page)}", f"Held fixed: {fixed}" if fixed else "", caption]
        notes = [*(line for fact in facts for line in textwrap.wrap(short(fact, 1000), 125)), self.source]
        heading = HEADING | {"text": title + (f": {label}" if label else ""), "subtitle": notes}
        return Picture(label, spec, heading, sum(drawing.marks for drawing in drawings), page)

    def _metrics(self, page: list[Sheet]) -> str:
        """Return what a picture measures, which a title of the user's may not say."""
        names, objective = [], self.space.plan.question.objective
        for sheet in page:
            for metric in sheet.plot.metrics:
                is_ratio = metric in ("speedup", EFFICIENCY, WEAK_EFFICIENCY)
                of = f" in {sheet.titled(objective.metric)}" if objective and is_ratio else ""
                names.append(sheet.titled(metric) + of)
        return ", ".join(dict.fromkeys(names))

    def _draw(self, sheet: Sheet, drawing: Drawing) -> Spec:
        if sheet.plot.kind == "series":
            return series.draw(
                sheet, drawing, self.samples.kinds[sheet.metric], self.samples.named(sheet.metric)
            )
        if sheet.plot.kind in SCATTERED:
            return CHARTS[sheet.plot.kind].draw(sheet, drawing, self.run_data)
        if CHARTS[sheet.plot.kind] is serving:
            return serving.draw(sheet, drawing, self._loads)
        return CHARTS[sheet.plot.kind].draw(sheet, drawing)


def parameters(labels: dict[tuple[str, ...], str]) -> list[Spec]:
    return [{"name": name, "value": list(texts)} for texts, name in labels.items()]


def is_blank(page: list[Sheet]) -> bool:
    """Return whether a picture would have axes and no mark. A heatmap's cells say what went wrong."""
    has_cells = any(sheet.plot.kind == "heatmap" for sheet in page)
    return not has_cells and not any(point.status is Status.OK for sheet in page for point in sheet.points)


def beside(sheet: Sheet, page: list[Sheet]) -> list[Point]:
    """Return the configs of the other sheets that draw the same metric in the same way."""
    alike = [s for s in page if s is not sheet and (s.plot.kind, s.metric) == (sheet.plot.kind, sheet.metric)]
    return [point for other in alike for point in other.points]


def among_only(plot: Plot, points: Sequence[Point]) -> list[Point]:
    for axis, values in plot.only.items():
        wanted = set(map(json.dumps, values))
        points = [point for point in points if json.dumps(point.result.config[axis]) in wanted]
    return list(points)


def allowed(plot: Plot, points: Sequence[Point]) -> list[Point]:
    points = among_only(plot, points)
    return [point for point in points if plot.kind != "curves" or point.position(plot.x[0]) is not None]


def title_of(plot: Plot, plan: Plan) -> str:
    if plot.title:
        return plot.title
    if plot.parts:
        return " and ".join(title_of(part, plan) for part in plot.parts)
    names = [plan.labels.get(metric, metric) for metric in plot.metrics]
    if plot.kind == "pareto":
        return f"Pareto front of {' and '.join(names)}"
    if plot.kind == "heatmap" and plot.metrics == ["speedup"]:
        is_speed = verdict_word(Verdict.FASTER, plan) == Verdict.FASTER
        return f"{'Speedup' if is_speed else 'Gain'} over the baseline"
    along = {"series": ["step"], "curves": plot.x, "bars": plot.by[:1], "heatmap": plot.by + plot.x}
    return names[0] + (f" by {' and '.join(along[plot.kind])}" if along[plot.kind] else "")
