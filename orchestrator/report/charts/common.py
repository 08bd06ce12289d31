"""What the charts share.

Users' text is only ever a value in a specification: never a field's name, and never part of an expression.
Vega-Lite reads dots, brackets and quotes in those as syntax. Categories are numbers, with their labels
looked up in a parameter.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis.space import Point, groups, label_axes
from orchestrator.analysis.words import and_more, number
from orchestrator.model.status import Status
from orchestrator.report.layout import Sheet
from orchestrator.report.text import factor, short

Spec = dict[str, Any]
INK, MUTED, BASELINE, RED = "#1c2430", "#667080", "#707a8a", "#9c1c28"
PALETTE = (
    *("#2a6fdb", "#e8820c", "#1a9e77", "#c9408f", "#7b52d1", "#2bb3d1", "#a6761d"),
    *("#d63d32", "#86b32d", "#8fb1ee", "#f3b96e", "#0f5e52", "#e89ac7", "#7a1f3d"),
)
GUTTER = 76  # pixels beside a panel, for its axis and the gap to the next
FLOOR = 1e-300  # stands for an interval's end at or below zero, which a log scale clamps to its edge
CHARACTER = 5.9  # pixels that a label's letter takes, on average
# The page takes the text from the mark's `tip`, which holds it or the number of a row to describe.
TOOLTIP = {"value": "tip"}
MOST_SPREAD, SPREAD_ROW = 300, 5  # dots in a panel, beyond which they are a cloud; and dots side by side
# For the marks of dots that `spread` has seen.
SHIFTED = {"xOffset": {"expr": "datum.dx || 0"}, "yOffset": {"expr": "datum.dy || 0"}}
SIDE_BY_SIDE = "Points that would cover each other stand side by side."
CROSSED_OUT, IN_BRACKETS = "A config that is crossed out", "A figure in brackets is of a config that"
LABELS = {"labelColor": "#3d4654", "labelFontSize": 12, "labelLimit": 600}
TITLES = {"titleColor": MUTED, "titleFontSize": 12, "titleFontWeight": "normal", "titleLimit": 600}
THEME = {
    # Liberation Sans comes with the exporter and has Arial's widths, so files and the page agree.
    "font": "Arial, Liberation Sans, Helvetica, sans-serif",
    "background": "white",
    "padding": 8,
    # Vega-Lite builds its descriptions as expressions, with axis titles pasted in.
    "aria": False,
    "view": {"stroke": None},
    "concat": {"spacing": 24},
    "axis": LABELS | TITLES | {"gridColor": "#eceef2", "domainColor": "#c5cad3", "tickColor": "#c5cad3"},
    "legend": LABELS | TITLES | {"orient": "bottom", "columnPadding": 18, "symbolOpacity": 1},
    "title": {
        "anchor": "start",
        "frame": "group",
        "color": INK,
        "fontSize": 13,
        "offset": 8,
        "subtitleColor": RED,
        "subtitleFontSize": 11,
    },
}
HEADING = {"fontSize": 17, "subtitleColor": MUTED, "subtitleFontSize": 12, "offset": 18, "frame": "bounds"}


@dataclass
class Drawing:
    """One plot's share of a picture."""

    width: int
    labels: dict[tuple[str, ...], str]  # the picture's parameters: each list of labels, and its name
    legend: list[tuple[str, str]] = field(default_factory=list)  # label and colour
    marks: int = 0

    def lookup(self, labels: Iterable[str], index: str = "datum.value") -> str:
        """An expression for the lines of a category's label."""
        name = self.labels.setdefault(tuple(labels), f"labels{len(self.labels)}")
        return f"split({name}[{index}], '\\n')"

    def panel(
        self, title: str, missing: Iterable[tuple[str, str]], width: float, height: Any, values: list[Spec]
    ) -> Spec:
        """A panel without its layers. `missing` has the configs that have no mark, as (reason, name)."""
        self.marks += len(values)
        return heading(title, missing, width) | {"width": width, "height": height, "data": {"values": values}}

    def grid(self, panels: int, narrowest: float) -> tuple[int, int]:
        """The number of columns, and the width of a panel that has an axis beside it."""
        columns = self.columns(panels, narrowest)
        return columns, min(self.width // columns - GUTTER, 900)

    def columns(self, panels: int, narrowest: float) -> int:
        """As few rows as fit, filled evenly."""
        rows = math.ceil(panels / max(1, self.width // narrowest))
        return math.ceil(panels / rows)


class Categories:
    """The values that some axes take among some points."""

    def __init__(
        self, points: Sequence[Point], axes: Sequence[str], limit: int = 56, bare: bool = False
    ) -> None:
        self._axes, self.groups = axes, groups(points, axes)
        firsts = [group[0] for group in self.groups]
        self._index = {point.key(axes): index for index, point in enumerate(firsts)}
        named = label_axes(points, axes) or [axis for axis in axes if firsts[0].config[axis] is not None]
        self._named, self.title = named, short(", ".join(named), 90)
        self.labels = [short(brief(point, named, bare), limit) for point in firsts]
        # Where some axes do not apply, a title cannot say which value is whose.
        if bare and len(named) > 1 and any(p.config[axis] is None for p in firsts for axis in named):
            self.title = ""
            self.labels = ["\n".join(short(word, limit) for word in words(p, named)) for p in firsts]
        if len(set(self.labels)) < len(firsts):
            self.labels = [short(" ".join(spelled_out(p, named)), 2 * limit) for p in firsts]

    def __len__(self) -> int:
        return len(self.groups)

    def of(self, point: Point) -> int:
        return self._index[point.key(self._axes)]

    def label(self, point: Point) -> str:
        return self.labels[self.of(point)]

    def mark_baseline(self) -> None:
        for index, group in enumerate(self.groups):
            if len(self) > 1 and all(point.is_baseline for point in group):
                self.labels[index] += " (baseline)"

    def as_rows(self) -> "Categories":
        """Label them as a chart's rows. Those have no title, so a lone number gets its axis's name."""
        for index, group in enumerate(self.groups):
            if len(self._named) == 1 and not group[0].is_word(self._named[0]):
                self.labels[index] = f"{short(self.title, 40)}={self.labels[index]}"
        self.mark_baseline()
        return self

    def position(self, drawing: Drawing, name: str, **axis: Any) -> Spec:
        plain = {"labelExpr": drawing.lookup(self.labels), "ticks": False, "domain": False, "grid": False}
        return {"field": name, "type": "ordinal", "axis": plain | {"labelPadding": 6, "title": None} | axis}

    @property
    def label_width(self) -> float:
        return CHARACTER * max(len(line) for label in self.labels for line in label.split("\n")) + 16


def brief(point: Point, axes: Sequence[str], bare: bool) -> str:
    """Words speak for themselves, and a number among other values needs its axis, unless a title has it."""
    if bare:
        return ", ".join(str(point.config[axis]) for axis in axes)
    return " ".join(words(point, axes))


def words(point: Point, axes: Sequence[str]) -> list[str]:
    values = point.applying(axes)
    return [str(v) if point.is_word(axis) or len(axes) == 1 else f"{axis}={v}" for axis, v in values.items()]


def spelled_out(point: Point, axes: Sequence[str]) -> list[str]:
    return [f"{axis}={value!r}" for axis, value in point.applying(axes).items()]


def colours(sheet: Sheet, lines: Categories) -> list[str]:
    """A line keeps its colour throughout the report, where the palette is large enough for that."""
    axes = sheet.plot.by
    everywhere = sheet.space.variant_keys(tuple(axes))
    keys = [group[0].key(axes) for group in lines.groups]
    grey = [key for key, group in zip(keys, lines.groups, strict=True) if all(p.is_baseline for p in group)]
    if len(grey) > 1:  # one grey could not tell several baselines apart
        return list(PALETTE[: len(keys)])
    order = everywhere if len(everywhere) <= len(PALETTE) else keys
    return [BASELINE if key in grey else PALETTE[order.index(key)] for key in keys]


def colouring(sheet: Sheet, lines: Categories, drawing: Drawing) -> Spec:
    """The encoding that colours a mark by its `line`."""
    lines.mark_baseline()
    palette = colours(sheet, lines)
    drawing.legend = list(zip(lines.labels, palette, strict=True))
    legend = {
        "title": lines.title,
        "labelExpr": drawing.lookup(lines.labels),
        "columns": max(1, int(drawing.width // (lines.label_width + 24))),
    }
    scale = {"domain": list(range(len(lines))), "range": palette}
    return {"field": "line", "type": "nominal", "scale": scale, "legend": legend if sheet.plot.by else None}


def layer(mark: Spec, encoding: Spec, only: str | None = None) -> Spec:
    """A layer of marks. With `only`, it draws just the data for which that expression holds."""
    return ({"transform": [{"filter": only}]} if only else {}) | {"mark": mark, "encoding": encoding}


def crosses(encoding: Spec) -> Spec:
    """A layer that crosses out the dots whose `out` is set."""
    cross = {"type": "point", "shape": "M-1,-1L1,1M-1,1L1,-1", "size": 220, "opacity": 1, "strokeWidth": 1.5}
    return layer(cross | SHIFTED, encoding | {"color": {"value": RED}, "tooltip": TOOLTIP}, "datum.out")


def may_not_win(sheet: Sheet, look: str) -> Iterator[str]:
    """Yield the caption that explains how disqualified configs look, if the sheet has any."""
    if not sheet.disqualified.isdisjoint(sheet.points):
        yield f"{look} may not win."


def spread(
    dots: Sequence[Spec], x: Spec, y: Spec, size: tuple[float, float], gap: float, is_level: bool = False
) -> None:
    """Give the dots that lie within `gap` pixels of each other a shift, `dx` and `dy`, that parts them.

    If `is_level`, they keep their heights, and many of them overlap in part.
    """
    if len(dots) > MOST_SPREAD:
        return
    clumps: dict[tuple[float, float], list[Spec]] = defaultdict(list)
    for dot in sorted(dots, key=lambda dot: dot["x"]):
        here = size[0] * share_of(x, dot["x"]), size[1] * share_of(y, dot["y"])
        clumps[next((first for first in clumps if math.dist(first, here) < gap), here)].append(dot)
    for clump in (clump for clump in clumps.values() if len(clump) > 1):
        if is_level:
            across, step = len(clump), gap * min(1, SPREAD_ROW / len(clump))
        else:
            across, step = min(len(clump), max(SPREAD_ROW, math.isqrt(len(clump)))), gap
        rows = math.ceil(len(clump) / across)
        for index, dot in enumerate(clump):
            row, column = divmod(index, across)
            dot |= {"dx": step * (column - (across - 1) / 2), "dy": gap * (row - (rows - 1) / 2)}


def share_of(channel: Spec, value: float) -> float:
    """Return how far along its scale a value lies."""
    scale = channel["scale"]
    low, high, place = map(math.log if scale.get("type") == "log" else float, [*scale["domain"], value])
    return (place - low) / (high - low or 1)


def varied(colour: Spec, options: Sequence[Any]) -> Spec:
    """A second channel for the same lines, so that those which agree do not hide each other."""
    lines = colour["scale"]["domain"]
    return colour | {"scale": {"domain": lines, "range": [options[line % len(options)] for line in lines]}}


def is_wide(values: Iterable[float], factor: float = 30) -> bool:
    found = list(values)
    return bool(found) and min(found) > 0 and max(found) > factor * min(found)


def scale_is_log(asked: bool | None, values: Sequence[float], factor: float) -> bool:
    """A log scale would drop zeros and negative values, so they overrule the wish for one."""
    return is_wide(values, factor) if asked is None else asked and bool(values) and min(values) > 0


def quantity(name: str, title: str, values: Sequence[float], log: bool, zero: bool = True) -> Spec:
    """A numeric channel whose scale covers `values`."""
    low, high = min(values, default=1), max(values, default=1)
    axis: Spec = {"title": short(title, 60) + " (log)" * log, "tickCount": 5, "format": ",.6~g"}
    if max(abs(low), abs(high)) >= 1e5:
        axis["format"] = ".4~s"
    if not log:
        domain = [min(low, 0), max(high, 0)] if zero else [low, high]
        if domain[0] == domain[1]:
            domain = [low - abs(low) / 10, high + (abs(high) / 10 or 1)]
        scale: Spec = {"domain": domain, "nice": True}
        return {"field": name, "type": "quantitative", "axis": axis, "scale": scale}
    low, high = low / 1.15, high * 1.15
    powers = range(math.floor(math.log10(low)), min(307, math.ceil(math.log10(high))) + 1)
    factors = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else range(1, 10)
    ticks = [tick for power in powers for f in factors if low <= (tick := float(f"{f}e{power}")) <= high]
    if len(ticks) > 1:
        axis |= {"values": ticks[:: len(ticks) // 9 + 1], "tickCount": 100}
    scale = {"type": "log", "domain": [low, high], "nice": False, "clamp": True}
    return {"field": name, "type": "quantitative", "axis": axis, "scale": scale}


def interval(point: Point, metric: str, log: bool = False) -> tuple[float, float] | tuple[None, None]:
    ends = point.result.interval(metric)
    if not ends:
        return None, None
    return (max(ends[0], FLOOR) if log else ends[0]), ends[1]


def reach(points: Iterable[Point], metric: str, log: bool = False) -> list[float]:
    """Return the values that a scale must cover: the means, and the ends of their intervals."""
    found = []
    for point in points:
        if (value := point.value(metric)) is not None:
            ends = interval(point, metric, log)
            found += [value, *(end for end in ends if end is not None and end != FLOOR)]
    return found


def value_text(point: Point, sheet: Sheet) -> str:
    """Return a config's value, in brackets if it may not win, or what to show in its place."""
    value = point.value(sheet.metric)
    if value is None:
        return why_missing(point, sheet.metric)
    text = factor(value, sheet.space.plan) if sheet.metric == "speedup" else number(value)
    return f"({text})" if point in sheet.disqualified else text


def why_missing(point: Point, metric: str) -> str:
    """Return what to show in place of a config's value."""
    if point.status is not Status.OK:
        return str(point.status)
    value = point.result.values.get(metric)
    return "no value" if value is None else str(value)


def heading(title: str, missing: Iterable[tuple[str, str]], width: float) -> Spec:
    """A panel's title, and under it the configs that have no mark."""
    reasons = defaultdict(list)
    for reason, name in missing:
        reasons[reason].append(name)
    room = int(width / 5.6)
    notes = [
        next((t for n in (3, 2, 1) if len(t := f"{why}: {and_more(names, n)}") <= room), None)
        or f"{why}: {len(names):,} configs"
        for why, names in reasons.items()
    ]
    lines = [""]
    for word in short(title, 200).split(" "):
        if lines[-1] and len(lines[-1]) + len(word) > width / 7:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".strip()
    if not title and not notes:
        return {}
    return {"title": {"text": lines if title else " "} | ({"subtitle": notes} if notes else {})}
