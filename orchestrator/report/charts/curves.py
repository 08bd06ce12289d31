"""A metric along a numeric axis, with its intervals."""

from collections.abc import Iterator, Sequence

from orchestrator.analysis.space import Point, count, groups
from orchestrator.model.config import grouped
from orchestrator.report.charts.common import (
    CROSSED_OUT,
    SHIFTED,
    SIDE_BY_SIDE,
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    colouring,
    crosses,
    interval,
    is_wide,
    layer,
    may_not_win,
    quantity,
    reach,
    scale_is_log,
    spread,
    varied,
    why_missing,
)
from orchestrator.report.layout import Sheet
from orchestrator.report.text import short

MOST_TICKS, MOST_DOTS = 12, 60
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
SEGMENT = {"detail": {"field": "segment", "type": "nominal"}}


def caption(sheet: Sheet) -> Iterator[str]:
    yield "The mean over repeats, with its 95% interval as a bar and a band."
    if any(point.value(sheet.metric) is None for point in sheet.points):
        yield "A line breaks where a config has no result."
    if count(sheet.points, sheet.plot.by) > 1:
        yield SIDE_BY_SIDE
    yield from may_not_win(sheet, CROSSED_OUT)


def draw(sheet: Sheet, drawing: Drawing) -> Spec:
    metric, (axis,) = sheet.metric, sheet.plot.x
    lines = Categories(sheet.points, sheet.plot.by)
    colour = colouring(sheet, lines, drawing)
    means = [value for point in sheet.on_one_scale if (value := point.value(metric)) is not None]
    log = scale_is_log(sheet.plot.log, means, 100)
    columns, width = drawing.grid(len(sheet.panels), 340)
    x = along(sheet, drawing)
    y = quantity("y", sheet.titled(metric), reach(sheet.on_one_scale, metric, log), log)
    height, panels = 230 if columns > 2 else 270, []
    for panel in sheet.panels:
        data = list(dots(panel.points, sheet, lines, log))
        missing = [
            (why_missing(point, metric), f"{lines.label(point)} at {point.config[axis]}".strip())
            for point in panel.points
            if point.value(metric) is None
        ]
        band = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        size = 60 if len(data) <= MOST_DOTS * len(lines) else 6
        if len(data) <= MOST_TICKS * len(lines):  # more would leave no room between them
            for column in grouped(data, lambda dot: dot["x"]).values():
                spread(column, x, y, (width, height), 10, is_level=True)
        dot = {"type": "point", "size": size, "opacity": 1, "strokeWidth": 1.5} | SHIFTED
        layers = [
            layer({"type": "area", "opacity": 0.1}, band | SEGMENT, "datum.low != null"),
            layer({"type": "rule", "strokeWidth": 1.5, "opacity": 0.7}, band, "datum.low != null"),
            layer({"type": "line", "strokeWidth": 1.6}, {"y": y} | SEGMENT),
            layer(dot, {"y": y, "shape": varied(colour, SHAPES), "tooltip": TOOLTIP}),
            crosses({"y": y}),
        ]
        frame = drawing.panel(panel.title, missing, width, height, data)
        panels.append(frame | {"encoding": {"x": x, "color": colour}, "layer": layers})
    return {"concat": panels, "columns": columns}


def dots(points: Sequence[Point], sheet: Sheet, lines: Categories, log: bool) -> Iterator[Spec]:
    segment = 0
    for line in groups(points, sheet.plot.by):
        for (point,) in groups(line, sheet.plot.x):
            if (value := point.value(sheet.metric)) is None:
                segment += 1
                continue
            low, high = interval(point, sheet.metric, log)
            where = {"x": point.position(sheet.plot.x[0]), "y": value, "low": low, "high": high}
            where |= {"out": True} if point in sheet.disqualified else {}
            yield where | {"line": lines.of(point), "segment": segment, "tip": point.index}


def along(sheet: Sheet, drawing: Drawing) -> Spec:
    """The x channel. It reaches the failed configs too, so that a line visibly ends early."""
    (axis,) = sheet.plot.x
    shown = {
        place: point.config[axis] for point in sheet.points if (place := point.position(axis)) is not None
    }
    values, is_typed = sorted(shown), any(isinstance(value, str) for value in shown.values())
    # A log scale only where it spaces the values more evenly: 1, 8, 64, but not 1, 2, 3, … 100.
    middle = values[(len(values) - 1) // 2]
    log = is_wide(values, 7) and middle - values[0] < (values[-1] - values[0]) / 3
    title = axis + (f", with {', '.join(sheet.in_step)} in step" if sheet.in_step else "")
    channel = quantity("x", title, values, log, zero=False)
    channel["scale"] |= {"domain": [values[0], values[-1]], "nice": False, "padding": 22, "clamp": False}
    if len(values) <= MOST_TICKS or is_typed:
        ticks = {"values": values, "tickCount": 100, "format": ",.12~g", "labelOverlap": "greedy"}
        channel["axis"] |= ticks | {"title": short(title, 60), "labelFlush": False}
    if is_typed:  # 3.10 must not read 3.1
        index = f"indexof({values}, datum.value)"
        channel["axis"]["labelExpr"] = drawing.lookup((str(shown[value]) for value in values), index)
    return channel
