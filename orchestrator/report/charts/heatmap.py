"""A cell for each config. Only a proven difference gets a colour."""

import math
from collections.abc import Callable, Iterator

from orchestrator.analysis.space import Point, count
from orchestrator.analysis.words import number
from orchestrator.model.status import Status
from orchestrator.report.charts.common import (
    IN_BRACKETS,
    INK,
    MUTED,
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    is_wide,
    layer,
    may_not_win,
    why_missing,
)
from orchestrator.report.layout import Panel, Sheet
from orchestrator.report.text import factor, verdict_word
from orchestrator.stats.verdict import Verdict

FASTER, SLOWER = ("#d7e6fb", "#1450b0"), ("#fde3cb", "#b8480a")
WHITE, SAME, NO_ROOM, FAILED = "#ffffff", "#e4e7ec", "#2b313b", "#9c1c28"
NARROWEST, WIDEST, HEIGHT = 62, 130, 32
NOT_RUN, FAINT = "not run", "#8b94a3"
GLOSSARY: dict[str, str] = {
    Status.OOM: "oom: out of memory.",
    Status.SKIPPED: "skipped: larger than a config that ran out of memory.",
    Status.WRONG: "wrong: its output differs from its baseline's, or its rate is impossible.",
    Status.UNSUPPORTED: "n/a: it cannot run here.",
    "fits": "fits: it ran, and its baseline is out of memory.",
    "no ratio": "no ratio: it ran, but could not be compared with a baseline.",
    NOT_RUN: "not run: the sweep has no such config.",
}


def caption(sheet: Sheet) -> Iterator[str]:
    if sheet.metric == "speedup":
        if objective := sheet.space.plan.question.objective:
            yield f"It compares {sheet.titled(objective.metric)}."
        better, worse = (verdict_word(one, sheet.space.plan) for one in (Verdict.FASTER, Verdict.SLOWER))
        yield f"Blue is proven {better}, orange proven {worse}, and grey the same."
        yield "A dashed cell with a ? is unclear."
    else:
        yield f"The mean of {sheet.titled(sheet.metric)} over repeats. A deeper blue is a higher value."
    yield from may_not_win(sheet, IN_BRACKETS)
    found: set[str] = {point.status for point in sheet.points}
    if sheet.metric == "speedup":
        found |= {
            no_speedup(sheet, p) for p in sheet.points if p.status is Status.OK and not p.value("speedup")
        }
    if any(has_holes(sheet, panel) for panel in sheet.panels):
        found.add(NOT_RUN)
    yield from (text for word, text in GLOSSARY.items() if word in found)


def draw(sheet: Sheet, drawing: Drawing) -> Spec:
    grids = [categories(sheet, panel) for panel in sheet.panels]
    sizes = [(rows.label_width + 20, len(xs)) for xs, rows in grids]
    columns = drawing.columns(len(grids), max(labels + n * NARROWEST for labels, n in sizes))
    room = min((drawing.width / columns - labels) // n for labels, n in sizes)
    step = max(NARROWEST, min(max(WIDEST, *(xs.label_width for xs, _ in grids)), room))
    panels = []
    for panel, (xs, rows) in zip(sheet.panels, grids, strict=True):
        slant = (
            {"labelAngle": -30, "labelAlign": "right"} if xs.label_width > step + 12 else {"labelAngle": 0}
        )
        data = cells(sheet, panel, xs, rows)
        frame = drawing.panel(panel.title, [], max(step * len(xs), 240), {"step": HEIGHT}, data)
        x = xs.position(drawing, "x", title=xs.title or None, labels=bool(sheet.plot.x), **slant)
        encoding = {"x": x, "y": rows.position(drawing, "y"), "tooltip": TOOLTIP}
        panels.append(frame | {"width": {"step": step}, "encoding": encoding, "layer": layers(step)})
    return {"concat": panels, "columns": columns}


def categories(sheet: Sheet, panel: Panel) -> tuple[Categories, Categories]:
    """Return a panel's columns and rows."""
    rows = Categories(panel.points, sheet.plot.by).as_rows()
    return Categories(panel.points, [*sheet.plot.x, *sheet.in_step], 44, bare=True), rows


def cells(sheet: Sheet, panel: Panel, xs: Categories, rows: Categories) -> list[Spec]:
    """Return a cell for every row and column, row by row, also where the sweep has no config."""
    look = speedups(sheet) if sheet.metric == "speedup" else amounts(sheet)
    looks = {(xs.of(point), rows.of(point)): look(point) | {"tip": point.index} for point in panel.points}
    hole = cell(NOT_RUN, WHITE, FAINT) | {"tip": GLOSSARY[NOT_RUN]}
    return [{"x": x, "y": y} | looks.get((x, y), hole) for y in range(len(rows)) for x in range(len(xs))]


def has_holes(sheet: Sheet, panel: Panel) -> bool:
    return count(panel.points, sheet.plot.x) * count(panel.points, sheet.plot.by) > len(panel.points)


def layers(step: float) -> list[Spec]:
    box = {"type": "point", "shape": outline(step), "size": 4, "opacity": 1, "strokeWidth": 1}
    fill = {"fill": {"field": "fill", "type": "nominal", "scale": None}}
    text = {"text": {"field": "text"}, "fill": {"field": "ink", "type": "nominal", "scale": None}}
    lift = {"expr": "indexof(datum.text, '\\n') < 0 ? 0 : -6"}  # so that two lines are centred
    lines = {"type": "text", "fontSize": 12, "lineBreak": "\n", "lineHeight": 12, "dy": lift}
    return [
        layer(box | {"stroke": None}, fill, "!datum.unclear"),
        layer(box | {"stroke": FAINT, "strokeDash": [3, 3]}, fill, "datum.unclear"),
        layer(lines, text, "!datum.unclear"),
        layer(lines | {"fontStyle": "italic"}, text, "datum.unclear"),
    ]


def outline(step: float) -> str:
    """A box with a gap around it, as a path."""
    x, y = step / 2 - 1.5, HEIGHT / 2 - 1.5
    return f"M{-x},{-y}H{x}V{y}H{-x}Z"


def speedups(sheet: Sheet) -> Callable[[Point], Spec]:
    # One scale for the whole run, and at least up to 2×, so that a gain of 3% never looks like a large one.
    sizes = (abs(math.log(value)) for value in sheet.space.extent("speedup") if value)
    full = min(max([math.log(2), *sizes]), math.log(8))

    def in_lines(speedup: float) -> str:
        return factor(speedup, sheet.space.plan).replace(" ", "\n")

    def look(point: Point) -> Spec:
        value, verdict = point.value("speedup"), point.result.verdict
        if point in sheet.disqualified:
            return cell(f"({in_lines(value) if value else no_speedup(sheet, point)})", WHITE, MUTED)
        if point.status is not Status.OK:
            return absent(point, "speedup")
        if point.is_baseline:
            return cell("1×", "#f6f7f9", MUTED)
        if not value:
            text = no_speedup(sheet, point)
            return cell(text, "#dcf2e4", "#14603a") if text == "fits" else cell(text, WHITE, MUTED)
        if verdict is Verdict.UNCLEAR:
            return cell(f"{in_lines(value)} ?", WHITE, MUTED) | {"unclear": True}
        if verdict is Verdict.SAME:
            return cell(in_lines(value), SAME, INK)
        return shaded(
            in_lines(value), FASTER if verdict is Verdict.FASTER else SLOWER, abs(math.log(value)) / full
        )

    return look


def no_speedup(sheet: Sheet, point: Point) -> str:
    base = sheet.space.baseline(point)
    return "fits" if base and base.status.lacks_memory else "no ratio"


def amounts(sheet: Sheet) -> Callable[[Point], Spec]:
    values = sheet.space.extent(sheet.metric)
    scale: Callable[[float], float] = math.log if is_wide(values) else float
    # From zero, so that values which differ by noise alone get the same colour.
    low = scale(min(values)) if is_wide(values) else min([0, *values])
    span = (scale(max(values, default=1)) - low) or 1

    def look(point: Point) -> Spec:
        if (value := point.value(sheet.metric)) is None:
            return absent(point, sheet.metric)
        text = number(value)
        text = text if len(text) < 10 else f"{value:.3g}"
        if point in sheet.disqualified:
            return cell(f"({text})", WHITE, MUTED)
        return shaded(text, FASTER, (scale(value) - low) / span)

    return look


def absent(point: Point, metric: str) -> Spec:
    status = point.status
    fill = FAILED if status.is_broken else {Status.OOM: NO_ROOM, Status.SKIPPED: MUTED}.get(status)
    text = "n/a" if status is Status.UNSUPPORTED else why_missing(point, metric)
    return cell(text, fill or WHITE, WHITE if fill else MUTED)


def shaded(text: str, ends: tuple[str, str], depth: float) -> Spec:
    depth = min(1.0, depth)
    pale, deep = (bytes.fromhex(colour[1:]) for colour in ends)
    fill = bytes(round(a + (b - a) * depth) for a, b in zip(pale, deep, strict=True))
    return cell(text, f"#{fill.hex()}", WHITE if depth > 0.62 else INK)


def cell(text: str, fill: str, ink: str) -> Spec:
    return {"text": text, "fill": fill, "ink": ink}
