"""The main plot for a reader without JavaScript, such as a mail's preview.

Cells and bars are plain HTML, which reflows and needs no chart library. Starting that library takes half a
second, so it draws only what they cannot show.
"""

import base64
from dataclasses import dataclass, field
from functools import partial

from orchestrator.analysis.words import number
from orchestrator.report import export
from orchestrator.report.charts import heatmap
from orchestrator.report.charts.common import Categories, Spec, interval, value_text
from orchestrator.report.figures import Picture
from orchestrator.report.layout import MOST_ROWS, Panel, Sheet
from orchestrator.report.text import factor


@dataclass(frozen=True)
class CellGrid:
    title: str
    across: str
    columns: list[str]
    rows: list[tuple[str, list[Spec]]]  # each with its label and its cells


@dataclass(frozen=True)
class Bars:
    title: str
    metric: str
    # A label, a share of the longest bar, the value, and whether the config is disqualified.
    rows: list[tuple[str, float, str, bool]]


@dataclass(frozen=True)
class Still:
    grids: list[CellGrid] = field(default_factory=list)
    bars: list[Bars] = field(default_factory=list)
    svg: str = ""  # in base64


def still(picture: Picture) -> Still:
    sheet = picture.sheets[0] if len(picture.sheets) == 1 else None
    if sheet and sheet.plot.kind == "heatmap":
        return Still(grids=[grid(sheet, panel) for panel in sheet.panels])
    if sheet and sheet.plot.kind in ("bars", "curves") and len(sheet.points) <= MOST_ROWS:
        values = [point.value(sheet.metric) or 0 for point in sheet.points]
        if min(values) >= 0:
            return Still(bars=[bars(sheet, panel, max(values) or 1) for panel in sheet.panels])
    return Still(svg=base64.b64encode(export.svg(picture.spec).encode()).decode())


def grid(sheet: Sheet, panel: Panel) -> CellGrid:
    xs, rows = heatmap.categories(sheet, panel)
    cells = heatmap.cells(sheet, panel, xs, rows)
    lines = [(label, [cell for cell in cells if cell["y"] == y]) for y, label in enumerate(rows.labels)]
    return CellGrid(panel.title, xs.title, xs.labels, lines)


def bars(sheet: Sheet, panel: Panel, longest: float) -> Bars:
    axes, rows = [*sheet.plot.by, *sheet.plot.x, *sheet.in_step], []
    for (point,) in Categories(panel.points, axes).groups:
        value, (low, high) = point.value(sheet.metric), interval(point, sheet.metric)
        text = value_text(point, sheet)
        if value is not None and low is not None and high is not None and low != high:
            word = partial(factor, plan=sheet.space.plan) if sheet.metric == "speedup" else number
            text += f" [{word(low)}, {word(high)}]"
        rows.append((point.label(axes), (value or 0) / longest, text, point in sheet.disqualified))
    return Bars(panel.title, sheet.titled(sheet.metric), rows)
