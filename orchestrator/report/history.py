"""history.html: a chart for each config. It has no script, so it reads the same in a mail's preview."""

import base64
from pathlib import Path

from orchestrator.analysis import words
from orchestrator.analysis.history import Timeline, Timelines
from orchestrator.model.units import with_unit
from orchestrator.report import export, page
from orchestrator.report.charts.common import MUTED, PALETTE, THEME, Drawing, Spec, layer, quantity
from orchestrator.report.text import short
from orchestrator.stats.verdict import Verdict
from orchestrator.store.folder import replacing

WIDTH, HEIGHT = 900, 180
MOST_CHARTS, MOST_LABELS = 200, 30
COLOURS = {Verdict.FASTER: "#1a9e77", Verdict.SLOWER: "#d63d32"}


def write(history: Timelines, path: Path) -> None:
    charts = []
    for timeline in history.timelines[:MOST_CHARTS]:
        svg = export.svg(chart(history, timeline))
        charts.append((timeline, base64.b64encode(svg.encode()).decode()))
    html = page.template("history.html").render(
        history=history,
        charts=charts,
        left_out=len(history.timelines) - len(charts),
    )
    with replacing(path, locked=False) as part:
        part.write_text(html, "utf-8")


def chart(history: Timelines, timeline: Timeline) -> Spec:
    metric, moments = history.objective.metric, timeline.moments
    dots: list[Spec] = []
    marks: list[Spec] = []
    for index, moment in enumerate(moments):
        if moment.values:
            value = moment.result.number(metric)
            low, high = moment.result.interval(metric) or (value, value)
            era = sum(index >= change for change in timeline.new_hardware)
            dots.append({"x": index, "y": value, "low": low, "high": high, "era": era})
        else:
            marks.append({"x": index, "text": str(moment.result.status), "colour": MUTED, "rule": 0})
    for index, step in timeline.steps.items():
        marks.append(
            {"x": index - 0.5, "text": words.known(step), "colour": COLOURS[step.verdict], "rule": 1}
        )
    for index in timeline.new_hardware:
        marks.append(
            {"x": index - 0.5, "text": short(moments[index].result.hardware, 30), "colour": MUTED, "rule": 1}
        )

    drawing = Drawing(WIDTH, {})
    ticks = list(range(len(moments)))[:: 1 + len(moments) // MOST_LABELS]
    names = drawing.lookup(short(moment.name, 32) for moment in moments)
    axis = {"values": ticks, "labelExpr": names, "labelAngle": -35, "labelOverlap": False}
    x: Spec = {"field": "x", "type": "quantitative", "axis": axis | {"title": None, "grid": False}}
    x["scale"] = {"domain": [-0.5, len(moments) - 0.5], "nice": False}
    title = with_unit(metric, {metric: history.unit or ""})
    y = quantity("y", title, [dot[end] for dot in dots for end in ("low", "high")], log=False, zero=False)
    colour = {"field": "colour", "type": "nominal", "scale": None}
    point = {"type": "line", "point": {"color": PALETTE[0]}, "color": PALETTE[0]}
    bar = {"type": "rule", "color": PALETTE[0], "opacity": 0.4}
    rule = {"type": "rule", "strokeDash": [5, 3], "strokeWidth": 1.5}
    layers = [
        (dots, layer(bar, {"y": y | {"field": "low"}, "y2": {"field": "high"}})),
        (dots, layer(point, {"y": y, "detail": {"field": "era"}})),
        ([mark for mark in marks if mark["rule"]], layer(rule, {"color": colour})),
        (marks, layer({"type": "text", "y": -8}, {"text": {"field": "text"}, "color": colour})),
    ]
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "params": [{"name": name, "value": list(texts)} for texts, name in drawing.labels.items()],
        "config": THEME,
        "encoding": {"x": x},
        "layer": [{"data": {"values": values}} | drawn for values, drawn in layers],
    }
