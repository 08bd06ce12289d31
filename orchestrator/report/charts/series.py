"""Samples against their step, such as a loss curve."""

from collections.abc import Iterator

from orchestrator.analysis.series import MOST_STEPS, Kind, SampleSeries
from orchestrator.analysis.words import number
from orchestrator.model.status import Status
from orchestrator.model.units import with_unit
from orchestrator.report.charts.common import (
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    colouring,
    layer,
    may_not_win,
    quantity,
    scale_is_log,
    varied,
)
from orchestrator.report.charts.curves import SEGMENT
from orchestrator.report.layout import Sheet

# Lines that agree, as losses should, would hide each other if all were solid and equally wide.
DASHES = ([1, 0], [7, 4], [2, 3], [10, 3, 2, 3])
FEW_STEPS = 12


def caption(sheet: Sheet) -> Iterator[str]:
    yield "A line is the median of the repeats that reached each step, and its band is their range."
    yield from may_not_win(sheet, "A config whose line is faint")


def channels(sheet: Sheet, kind: Kind, series: SampleSeries) -> tuple[Spec, Spec]:
    """Return the x and the y that all panels share."""
    keys = [point.result.key for point in sheet.on_one_scale if point.status is Status.OK]
    steps = [s for key in keys if key in series.configs for s in series.line(key) if s.median is not None]
    ends = [end for step in steps for end in (step.low, step.high) if end is not None]
    log = scale_is_log(sheet.plot.log, ends, 30 if kind.timed else 300)
    title = with_unit(kind.name, {kind.name: "ms"}) if kind.timed else sheet.titled(kind.name)
    x = quantity("x", "step", [step.step for step in steps], log=False)
    x["axis"]["tickMinStep"], x["scale"]["nice"] = 1, False
    return x, quantity("y", title, ends, log, kind.timed)


def draw(sheet: Sheet, drawing: Drawing, kind: Kind, series: SampleSeries) -> Spec:
    lines = Categories(sheet.points, sheet.plot.by)
    colour = colouring(sheet, lines, drawing)
    if colour["legend"]:
        colour["legend"] |= {"symbolType": "stroke", "symbolSize": 500, "symbolStrokeWidth": 2}
    stroke: Spec = {"strokeDash": varied(colour, DASHES), "strokeWidth": {"value": 1.8}}
    stroke["opacity"] = {"condition": {"test": "datum.out", "value": 0.3}, "value": 1}
    if not kind.timed:
        stroke["strokeWidth"]["condition"] = {"test": "datum.line == 0", "value": 3.5}
    columns, width = drawing.grid(len(sheet.panels), 340)
    x, y = channels(sheet, kind, series)
    panels = []
    for panel in sheet.panels:
        data: list[Spec] = []
        missing = []
        for point in panel.points:
            key, status, name = point.result.key, point.status, lines.label(point)
            # The repeats that survived would make a failed config look sound.
            if status is not Status.OK or key not in series.configs:
                missing.append(("no samples" if status is Status.OK else str(status), name))
                continue
            faults: list[float] = []
            if is_out := point in sheet.disqualified:
                missing.append(("may not win", name))
            for step in series.line(key):
                if step.median is None:
                    faults.append(step.step)
                    continue
                values = {"x": step.step, "y": step.median, "low": step.low, "high": step.high}
                values |= {"out": True} if is_out else {}
                tip = f"{name}\nstep {step.step:g}: {number(step.median)}".strip()
                data.append(values | {"line": lines.of(point), "segment": len(faults), "tip": tip})
            if faults:
                at = "first at" if kind.longest <= MOST_STEPS else "near"
                missing.append(("NaN or infinite", f"{name} {at} step {faults[0]:.0f}".strip()))
        dot = {"type": "point", "filled": True, "size": 36, "opacity": int(kind.longest <= FEW_STEPS)}
        band = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        layers = [
            layer({"type": "area", "opacity": 0.14}, band | SEGMENT, "!datum.out"),
            layer({"type": "line"}, {"y": y} | SEGMENT | stroke),
            layer(dot, {"y": y, "tooltip": TOOLTIP}),
        ]
        frame = drawing.panel(panel.title, missing, width, 230 if columns > 2 else 270, data)
        panels.append(frame | {"encoding": {"x": x, "color": colour}, "layer": layers})
    return {"concat": panels, "columns": columns}
