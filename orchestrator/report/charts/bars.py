"""A metric for each of a few choices, with its intervals."""

from collections.abc import Iterator

from orchestrator.report.charts.common import (
    BASELINE,
    IN_BRACKETS,
    INK,
    PALETTE,
    RED,
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    interval,
    layer,
    may_not_win,
    quantity,
    reach,
    value_text,
)
from orchestrator.report.layout import Sheet

OUTLINE = {"type": "bar", "height": 18, "fill": "white", "stroke": RED, "strokeDash": [4, 3]}


def caption(sheet: Sheet) -> Iterator[str]:
    yield "The mean over repeats. The black line is its 95% interval."
    yield from may_not_win(sheet, IN_BRACKETS)


def draw(sheet: Sheet, drawing: Drawing) -> Spec:
    metric = sheet.metric
    choices = [Categories(panel.points, sheet.plot.by).as_rows() for panel in sheet.panels]
    labels = max(rows.label_width for rows in choices) + 80
    columns = drawing.columns(len(choices), labels + 230)
    width = max(160, min(drawing.width // columns - labels, 680))
    x = quantity("x", sheet.titled(metric), reach(sheet.on_one_scale, metric), log=False)
    panels = []
    for panel, rows in zip(sheet.panels, choices, strict=True):
        data: list[Spec] = []
        for point in panel.points:
            value, (low, high) = point.value(metric), interval(point, metric)
            text = value_text(point, sheet)
            bar = {"x": value or 0, "y": rows.of(point), "end": max(0, value or 0, high or 0), "text": text}
            bar |= {"fill": f"{BASELINE}77" if point.is_baseline else f"{PALETTE[0]}aa", "tip": point.index}
            if point in sheet.disqualified:
                bar |= {"fill": "white", "out": True}
            data.append(bar | {"low": low, "high": high} if value is not None else bar)
        fill = {"field": "fill", "type": "nominal", "scale": None}
        rule = {"type": "rule", "color": INK, "strokeWidth": 1.5}
        label = {"type": "text", "align": "left", "dx": 6, "color": INK, "fontSize": 12}
        layers = [
            layer({"type": "bar", "height": 18}, {"x": x, "fill": fill}),
            layer(OUTLINE, {"x": x}, "datum.out"),
            layer(rule, {"x": x | {"field": "low"}, "x2": {"field": "high"}}, "datum.low != null"),
            layer(label, {"x": x | {"field": "end"}, "text": {"field": "text"}}),
        ]
        frame = drawing.panel(panel.title, [], width + labels - 80, {"step": 28}, data) | {"width": width}
        encoding = {"y": rows.position(drawing, "y"), "tooltip": TOOLTIP}
        panels.append(frame | {"encoding": encoding, "layer": layers})
    return {"concat": panels, "columns": columns}
