"""Two metrics against each other, and the configs that nothing beats in both."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.analysis import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, count, label_axes
from orchestrator.model.question import Objective
from orchestrator.report.charts.common import (
    CROSSED_OUT,
    INK,
    MUTED,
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
    spread,
    why_missing,
)
from orchestrator.report.layout import MOST_COLOURS, Sheet
from orchestrator.report.text import short

MOST_NAMED, MOST_INTERVALS = 16, 300
HEIGHT, KEY_WIDTH = 340, 400


def caption(sheet: Sheet) -> Iterator[str]:
    yield "No config beats a large point in one metric without losing in the other."
    if sheet.space.variant and count(sheet.points, sheet.space.workload) > 1:
        yield "Configs of different workloads compete here."
    yield "Tied configs share the front. The thin lines are 95% intervals."
    yield SIDE_BY_SIDE
    yield from may_not_win(sheet, CROSSED_OUT)


def draw(sheet: Sheet, drawing: Drawing, run_data: RunData) -> Spec:
    plot = sheet.plot
    while count(sheet.points, plot.by) > MOST_COLOURS:
        plot = replace(plot, by=plot.by[:-1])
    goals = [Objective(*goal) for goal in zip(plot.metrics, plot.maximize, strict=True)]
    lacking = {p: metric for p in sheet.points for metric in plot.metrics if p.value(metric) is None}
    points = [point for point in sheet.points if point not in lacking]
    allowed = [point.result for point in points if point not in sheet.disqualified]
    front = [sheet.space.by_id[result.key] for result in conclude.pareto(run_data, allowed, goals)]
    lines = Categories(sheet.points, plot.by)
    colour = colouring(replace(sheet, plot=plot), lines, drawing)
    named = len(front) <= MOST_NAMED and drawing.width > 2 * KEY_WIDTH
    width = min(760, drawing.width - 90 - KEY_WIDTH * named)

    on_front = set(front)
    data: list[Spec] = [
        {"line": lines.of(p), "front": p in on_front, "out": p in sheet.disqualified, "tip": p.index}
        for p in points
    ]
    channels = {}
    for name, goal in zip("xy", goals, strict=True):
        means = [point.result.values[goal.metric] for point in points]
        log, ends = is_wide(means), means[:]
        for point, dot, mean in zip(points, data, means, strict=True):
            dot[name] = mean
            low, high = interval(point, goal.metric, log)
            if low is not None and (len(points) <= MOST_INTERVALS or point in on_front):
                dot |= {f"{name}_low": low, f"{name}_high": high}
                ends += [high] if log else [low, high]
        channels[name] = quantity(name, sheet.titled(goal.metric), ends, log, zero=False)
        channels[name]["axis"]["title"] += f", {'higher' if goal.maximize else 'lower'} is better"
        channels[name]["scale"] |= {"padding": 36 if name == "x" else 18, "nice": False}

    dots = dict(zip(points, data, strict=True))
    for place, point in enumerate(front, 1):
        dots[point]["place"] = place
    spread(data, channels["x"], channels["y"], (width, HEIGHT), 17 if named else 11)
    every = label_axes(sheet.points, sheet.space.plan.varying)
    missing = [
        (why_missing(point, metric), short(point.label(every), 80)) for point, metric in lacking.items()
    ]
    chart = drawing.panel("", missing, width, HEIGHT, data)
    chart |= {"encoding": channels, "layer": layers(channels, colour, named, goals[0].maximize)}
    return {"hconcat": [chart, key(front, every, drawing)] if named and front else [chart]}


def layers(channels: Spec, colour: Spec, named: bool, maximize_x: bool) -> list[Spec]:
    dot, shown = {"type": "point", "filled": True} | SHIFTED, {"color": colour, "tooltip": TOOLTIP}
    # The steps bound what the front's configs achieve. A straight line would promise configs in between.
    steps: Spec = {"type": "line", "color": MUTED, "strokeWidth": 1, "strokeDash": [4, 3]}
    steps["interpolate"] = "step-before" if maximize_x else "step-after"
    found: list[Spec] = [{"transform": [{"filter": "datum.front"}], "mark": steps}]
    for name in "xy":
        ends = {name: channels[name] | {"field": f"{name}_low"}, f"{name}2": {"field": f"{name}_high"}}
        found.append(
            layer({"type": "rule", "opacity": 0.55}, ends | {"color": colour}, f"datum.{name}_low != null")
        )
    found.append(layer(dot | {"size": 50, "opacity": 0.6}, shown, "!datum.front"))
    found.append(crosses({}))
    ring = {"size": 230 if named else 90, "opacity": 1, "stroke": "white" if named else INK, "strokeWidth": 1}
    found.append(layer(dot | ring, shown, "datum.front"))
    if named:
        text = {"type": "text", "color": "white", "fontSize": 10, "fontWeight": "bold"} | SHIFTED
        found.append(layer(text, {"text": {"field": "place"}, "tooltip": TOOLTIP}, "datum.place"))
    return found


def key(front: Sequence[Point], axes: Sequence[str], drawing: Drawing) -> Spec:
    """The front's configs by name, so that a picture without tooltips still answers the question."""
    names = Categories(front, axes, 58)
    rows = [
        {"y": 21 * place - 12, "text": f"{place}.  {names.label(point)}", "tip": point.index}
        for place, point in enumerate(front, 1)
    ]
    shared = front[0].label([axis for axis in axes if count(front, [axis]) == 1]) if len(front) > 1 else ""
    title = "On the front" + (f", all with {shared}" if shared else "")
    return drawing.panel(title, [], KEY_WIDTH - 40, HEIGHT, rows) | {
        "mark": {"type": "text", "align": "left", "color": INK, "fontSize": 12},
        "encoding": {
            "x": {"value": 0},
            "y": {"field": "y", "type": "quantitative", "scale": None, "axis": None},
            "text": {"field": "text"},
            "tooltip": TOOLTIP,
        },
    }
