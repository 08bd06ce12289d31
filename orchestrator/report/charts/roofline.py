"""The roofline: each config's TFLOP/s against its FLOPs per byte, under the hardware's measured peaks."""

import json
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import count, label_axes
from orchestrator.model.columns import TFLOPS
from orchestrator.model.roofline import WORK, Work, figure
from orchestrator.model.status import Status
from orchestrator.report.charts.common import (
    CROSSED_OUT,
    INK,
    SHIFTED,
    SIDE_BY_SIDE,
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    colouring,
    crosses,
    interval,
    layer,
    quantity,
    spread,
    why_missing,
)
from orchestrator.report.layout import MOST_COLOURS, Sheet
from orchestrator.report.text import short
from orchestrator.store import schema

HEIGHT = 380
Roof = tuple[str, float, float]  # its label, its TFLOP/s, and its memory's TB/s


def caption(sheet: Sheet) -> Iterator[str]:
    yield "The lines are the peaks that this run measured, of the memory and of each dtype in use."
    yield "A cache, or a faster dtype inside the function, can lift a point above them."
    yield SIDE_BY_SIDE
    reasons = ["is wrong"] * any(point.status is Status.WRONG for point in sheet.points)
    reasons += ["may not win"] * (not sheet.disqualified.isdisjoint(sheet.points))
    if reasons:
        yield f"{CROSSED_OUT} {' or '.join(reasons)}."


def roofs(run_data: RunData, name: str, keys: set[str]) -> list[Roof]:
    """Return the roofs over these configs' timings of one name."""
    found = {}
    for row in run_data.counted(WORK):
        for work in schema.load(list[Work], json.loads(row.get(WORK) or "[]")):
            if (
                row["config__id"] in keys
                and work.name == name
                and work.peaks
                and work.least_ms()
                and work.flops
            ):
                peaks, dtype = work.peaks, str(work.roof_dtype)
                hardware = f"{work.gpus} × {peaks.hardware}" if work.gpus > 1 else peaks.hardware
                heights = work.devices * peaks.tflops[dtype], work.devices * peaks.memory_gb_per_s / 1e3
                found[dtype, hardware] = heights
    is_mixed = len({hardware for _, hardware in found}) > 1
    return [
        (short(f"{dtype} on {where}", 60) if is_mixed else dtype, *of) for (dtype, where), of in found.items()
    ]


def draw(sheet: Sheet, drawing: Drawing, run_data: RunData) -> Spec:
    plot, (tflops, gb_per_s) = sheet.plot, sheet.plot.metrics
    while count(sheet.points, plot.by) > MOST_COLOURS:
        plot = replace(plot, by=plot.by[:-1])
    lines, every = Categories(sheet.points, plot.by), label_axes(sheet.points, sheet.space.plan.varying)
    colour = colouring(replace(sheet, plot=plot), lines, drawing)
    dots: list[Spec] = []
    missing = []
    for point in sheet.points:
        rate, moved = point.result.number(tflops), point.result.number(gb_per_s)
        if not rate or not moved or point.status not in (Status.OK, Status.WRONG):
            missing.append((why_missing(point, gb_per_s if rate else tflops), short(point.label(every), 80)))
            continue
        low, high = interval(point, tflops, log=True)
        dot = {"x": 1e3 * rate / moved, "y": rate, "low": low, "high": high, "line": lines.of(point)}
        is_out = point.status is Status.WRONG or point in sheet.disqualified
        dots.append(dot | {"out": is_out, "tip": point.index})

    above = roofs(run_data, tflops.removesuffix(TFLOPS), {point.result.key for point in sheet.points})
    across = [dot["x"] for dot in dots] + [peak / slope for _, peak, slope in above] or [1]
    left, right = min(across) / 3, max(across) * 4
    corners = [
        {"roof": index, "x": x, "y": min(peak, slope * x)}
        for index, (_, peak, slope) in enumerate(above)
        for x in (left, peak / slope, right)
    ]
    heights = [mark["y"] for mark in dots + corners] or [1]
    x = quantity("x", "FLOPs per byte", [left, right], log=True)
    y = quantity("y", "TFLOP/s", [min(heights) / 1.2, max(heights) * 1.4], log=True)
    shown = {"color": colour, "tooltip": TOOLTIP}
    ends = {"y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}
    width = min(760, drawing.width - 90)
    spread(dots, x, y, (width, HEIGHT), 10)
    circle = {"type": "point", "filled": True, "size": 70, "opacity": 0.9} | SHIFTED
    text = {"type": "text", "color": INK, "fontSize": 12}
    layers = [
        layer(
            {"type": "line", "color": INK, "strokeWidth": 1.2},
            {"detail": {"field": "roof"}},
            "datum.roof != null",
        ),
        layer(text | {"align": "right", "dy": -8}, {"text": {"field": "peak"}}, "datum.peak"),
        layer(text | {"align": "left", "dx": 14, "dy": 4}, {"text": {"field": "slope"}}, "datum.slope"),
        layer({"type": "rule", "opacity": 0.55}, ends, "datum.low != null"),
        layer(circle, shown, "datum.tip != null"),
        crosses({}),
    ]
    marks = dots + corners + labels(above, left, right, max(heights) / min(heights))
    chart = drawing.panel("", missing, width, HEIGHT, marks)
    return {"hconcat": [chart | {"encoding": {"x": x, "y": y}, "layer": layers}]}


def labels(above: list[Roof], left: float, right: float, span: float) -> list[Spec]:
    """Name the roofs. Those within a line of text of each other, as float16 and bfloat16, share a label."""
    found: list[Spec] = []
    for name, peak, _ in sorted(above, key=lambda roof: -roof[1]):
        text = f"{name}: {figure(peak)} TFLOP/s"
        if found and found[-1]["y"] / peak < span ** (18 / HEIGHT):
            found[-1]["peak"] += f", {text}"
        else:
            found.append({"x": right, "y": peak, "peak": text})
    slopes = {slope for _, _, slope in above}
    return found + [
        {"x": left, "y": s * left, "slope": f"memory: {figure(1e3 * s)} GB/s"} for s in sorted(slopes)
    ]
