"""What a server trades as its load rises: latency against throughput, and a user's speed against its cost."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pyarrow.compute as pc

from orchestrator.analysis import words
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, Space, groups, measured
from orchestrator.model import constraint
from orchestrator.model.config import grouped
from orchestrator.model.plots import Plot
from orchestrator.model.serving import (
    CAPACITY,
    PERCENTILE_METRICS,
    PRICE,
    PROBE,
    PROBE_PASSED,
    PROBE_RATE,
    TOKEN_RATE,
)
from orchestrator.model.status import Status
from orchestrator.model.values import is_number, is_positive
from orchestrator.report.charts.common import (
    CROSSED_OUT,
    INK,
    SHIFTED,
    TOOLTIP,
    Categories,
    Drawing,
    Spec,
    colouring,
    crosses,
    is_wide,
    layer,
    quantity,
    spread,
    why_missing,
)
from orchestrator.report.charts.curves import SEGMENT
from orchestrator.report.layout import Panel, Sheet
from orchestrator.store.samples import flat

LATENCY, SPEEDS, PRICES = KINDS = ("latency", "speeds", "prices")  # of plot. The metric of each is a latency
SERIES = ("ttft_ms", "tpot_ms")  # of a load's many, those that show a queue or a slowdown
MOST_LABELS = 40  # in a panel


@dataclass(frozen=True)
class Probe:
    """A rate that a config's searches tried."""

    rate: float
    repeats: int
    passed: int  # of those
    metrics: Mapping[str, float]  # their means, if every one of the repeats has them


def probes(run_data: RunData) -> dict[str, list[Probe]]:
    """Return each config's probes, by rising rate."""
    samples = run_data.tables.samples
    samples = flat(samples.filter(pc.starts_with(samples["sample__name"], PROBE)))
    configs = {row["trial__id"]: row["config__id"] for row in run_data.counted("trial__id")}
    loads: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    for row in samples.select(["trial__id", "sample__step", "sample__name", "sample__value"]).to_pylist():
        if row["trial__id"] in configs:
            name = row["sample__name"].removeprefix(PROBE)
            loads[row["trial__id"], row["sample__step"]][name] = row["sample__value"]

    by_rate = grouped(loads, lambda step: (configs[step[0]], loads[step][PROBE_RATE]))
    found = defaultdict(list)
    for (key, rate), steps in sorted(by_rate.items()):
        repeats = [loads[step] for step in steps]
        whole = [name for name in repeats[0] if all(is_number(load[name]) for load in repeats)]
        means = {name: fmean(load[name] for load in repeats) for name in whole}
        found[key].append(Probe(rate, len(repeats), sum(bool(load[PROBE_PASSED]) for load in repeats), means))
    return dict(found)


def latency_limits(require: str | None) -> dict[str, list[constraint.Clause]]:
    """Return the latency percentiles that `require` names, each with its limits that are numbers."""
    found: dict[str, list[constraint.Clause]] = {}
    for clause in constraint.parse(require, may_name_baseline=True).clauses if require else ():
        if clause.column in PERCENTILE_METRICS:
            limits = found.setdefault(clause.column, [])
            if clause.factor is None:
                limits.append(clause)
    return found


def gpu_counts(run_data: RunData) -> dict[str, int]:
    """Return how many GPUs each config's server had."""
    rows = run_data.counted("gpu__ids")
    return {row["config__id"]: len(row["gpu__ids"].split(",")) if row["gpu__ids"] else 0 for row in rows}


@dataclass(frozen=True)
class Dot:
    """A load: a config's own, or one that its search tried."""

    point: Point
    values: Mapping[str, Any]
    is_within_limits: bool
    label: str
    tip: int | str  # the row to describe, or the text


class Loads:
    """What the charts read from a run."""

    def __init__(self, run_data: RunData) -> None:
        self.probes = probes(run_data)
        self.limits = latency_limits(run_data.plan.question.require)
        self.gpus = gpu_counts(run_data)

    def dots(self, point: Point, sheet: Sheet) -> list[Dot]:
        if point.status is not Status.OK:
            return []
        if point.result.key not in self.probes:
            label = ", ".join(str(point.config[axis]) for axis in sheet.plot.x)
            return [Dot(point, point.result.values, not point.result.unmet, label, point.index)]
        found = []
        for probe in self.probes[point.result.key]:
            tip = (
                f"{point.label(sheet.space.plan.varying)}\n{words.number(probe.rate)} requests/s passed in "
                f"{probe.passed} of {words.plural(probe.repeats, 'repeat')}"
            )
            found.append(Dot(point, probe.metrics, probe.passed == probe.repeats, "", tip.strip()))
        return found

    def place(self, dot: Dot, sheet: Sheet) -> Spec | None:
        """Return a dot's coordinates, with the ends of their intervals where there are some."""
        kind = sheet.plot.kind
        other = PRICE if kind == PRICES else TOKEN_RATE
        if not is_positive(dot.values.get(sheet.metric)) or not is_positive(dot.values.get(other)):
            return None
        gpus = max(1, self.gpus.get(dot.point.result.key, 0)) if kind == SPEEDS else 1
        found: Spec = {}
        for end in ("", "__low", "__high"):
            value, milliseconds = dot.values.get(other + end), dot.values.get(sheet.metric + end)
            if is_positive(value) and is_positive(milliseconds):
                x, y = (value, milliseconds) if kind == LATENCY else (1e3 / milliseconds, value / gpus)
                found |= {f"x{end}": x, f"y{end}": y}
        return found


def under_load(space: Space) -> Iterator[Plot]:
    """Each limited latency against throughput, the two speeds, and the price.

    Each variant is a line, and each workload a panel. Where there are no variants, each server is a line.
    """
    plan = space.plan
    x = [axis for axis in space.numeric if axis == plan.load_axis]
    servers = [axis for axis in plan.varying if axis in (plan.setup_axes or ()) and axis not in x]
    by = [axis for axis in space.variant if axis not in x] or servers
    for metric in latency_limits(plan.question.require) or ["latency_p95_ms"]:
        title = f"{plan.labels.get(metric, metric)} against throughput"
        yield Plot(LATENCY, title, metrics=[metric], x=x, by=by)
    yield Plot(SPEEDS, "Tokens a second, per user against per GPU", metrics=["tpot_p50_ms"], x=x, by=by)
    if measured(space.points, PRICE):
        yield Plot(PRICES, "Price against tokens a second per user", metrics=["tpot_p50_ms"], x=x, by=by)


def is_crossed_out(point: Point, sheet: Sheet) -> bool:
    """Return whether a config may not win, and its points would not show that by being hollow."""
    return point in sheet.disqualified and (not point.result.unmet or bool(point.value(CAPACITY)))


def caption(sheet: Sheet) -> Iterator[str]:
    if any(point.value(CAPACITY) for point in sheet.points) or not sheet.plot.x:
        yield "Each point is a load, as the mean of the repeats that ran it."
    else:
        yield f"Each point is a load, labelled with its {sheet.plot.x[0]}. The thin lines are 95% intervals."
    yield "A hollow point fails the requirement, had failed requests, or fell behind in a search."
    if any(is_crossed_out(point, sheet) for point in sheet.points):
        yield f"{CROSSED_OUT} may not win."
    if len(sheet.panels) > 1:
        yield "Each panel has scales of its own."
    if sheet.plot.kind != LATENCY:
        yield f"A user's speed is 1000 / {sheet.metric}."
    if sheet.plot.kind == PRICES:
        yield "The price is all that the server's GPUs cost during the load, for a million output tokens."


def draw(sheet: Sheet, drawing: Drawing, loads: Loads) -> Spec:
    lines = Categories(sheet.points, sheet.plot.by)
    colour = colouring(sheet, lines, drawing)
    columns, width = drawing.grid(len(sheet.panels), 440)
    limits = loads.limits.get(sheet.metric, []) if sheet.plot.kind == LATENCY else []
    rules = [{"y": clause.limit(float, {}), "text": str(clause)} for clause in limits]
    panels = []
    for panel in sheet.panels:
        data, missing = marks(panel, sheet, lines, loads)
        # One workload may give ten times the tokens of another, which would be a clump on its scale.
        x, y = channels(sheet, data, rules, any(loads.gpus.values()))
        spread(data, x, y, (width, 300), 9)
        layers = [*limit_layers(rules, y), *load_layers(x, y, colour, len(data) <= MOST_LABELS)]
        panels.append(drawing.panel(panel.title, missing, width, 300, data) | {"layer": layers})
    return {"concat": panels, "columns": columns}


def marks(
    panel: Panel, sheet: Sheet, lines: Categories, loads: Loads
) -> tuple[list[Spec], list[tuple[str, str]]]:
    """Return a panel's data in the order of its lines, and the configs that have no mark."""
    data: list[Spec] = []
    missing = []
    for (point,) in groups(panel.points, sheet.space.plan.varying):
        drawn_before = len(data)
        # A search is a line of its own, and configs along the plot's axis share one.
        segment = point.index if point.result.key in loads.probes else -1
        for dot in loads.dots(point, sheet):
            if place := loads.place(dot, sheet):
                style = {"line": lines.of(point), "segment": segment, "within": dot.is_within_limits}
                style["out"] = is_crossed_out(point, sheet)
                data.append(place | style | {"order": len(data), "label": dot.label, "tip": dot.tip})
        if len(data) == drawn_before:
            missing.append((why_missing(point, sheet.metric), point.label([*sheet.plot.by, *sheet.plot.x])))
    return data, missing


def channels(sheet: Sheet, data: list[Spec], rules: list[Spec], has_gpus: bool) -> tuple[Spec, Spec]:
    titles = (sheet.titled(TOKEN_RATE), sheet.titled(sheet.metric))
    if sheet.plot.kind == SPEEDS:
        titles = ("tokens/s per user", "tokens/s per GPU" if has_gpus else "tokens/s per server")
    elif sheet.plot.kind == PRICES:
        titles = ("tokens/s per user", "price of a million output tokens")
    found = []
    for name, title in zip("xy", titles, strict=True):
        means = [mark[name] for mark in (*data, *rules) if name in mark]
        ends = [mark[end] for mark in data for end in (f"{name}__low", f"{name}__high") if end in mark]
        found.append(quantity(name, title, means + ends, log=is_wide(means), zero=name == "y"))
    return found[0], found[1]


def limit_layers(rules: list[Spec], y: Spec) -> list[Spec]:
    line = {"type": "rule", "color": INK, "strokeDash": [5, 4]}
    text = {"type": "text", "color": INK, "align": "right", "baseline": "bottom", "x": "width", "dy": -3}
    layers = [
        {"data": {"values": rules}, "mark": line, "encoding": {"y": y}},
        {"data": {"values": rules}, "mark": text, "encoding": {"y": y, "text": {"field": "text"}}},
    ]
    return layers if rules else []


def load_layers(x: Spec, y: Spec, colour: Spec, labelled: bool) -> list[Spec]:
    place = {"x": x, "y": y, "color": colour}
    layers: list[Spec] = []
    for name in "xy":
        ends = {name: place[name] | {"field": f"{name}__low"}, f"{name}2": {"field": f"{name}__high"}}
        has_ends = f"isValid(datum.{name}__low) && isValid(datum.{name}__high)"
        layers.append(layer({"type": "rule", "opacity": 0.55}, place | ends, has_ends))
    path = SEGMENT | {"order": {"field": "order", "type": "quantitative"}}
    layers.append(layer({"type": "line", "strokeWidth": 1.6}, place | path))
    dot = {"type": "point", "size": 70, "opacity": 1, "strokeWidth": 1.8} | SHIFTED
    for test, style in (("datum.within", {"filled": True}), ("!datum.within", {"fill": "white"})):
        layers.append(layer(dot | style, place | {"tooltip": TOOLTIP}, test))
    layers.append(crosses(place))
    if labelled:
        text = {"type": "text", "align": "left", "dx": 7, "dy": -8, "fontSize": 10}
        layers.append(layer(text, place | {"text": {"field": "label"}}))
    return layers
