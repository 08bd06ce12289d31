"""A search: the best so far against time, and which axes matter."""

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.search import Step
from orchestrator.analysis.space import Point
from orchestrator.model.units import with_unit
from orchestrator.report.charts.common import (
    INK,
    PALETTE,
    TOOLTIP,
    Drawing,
    Spec,
    crosses,
    is_wide,
    layer,
    quantity,
)
from orchestrator.report.text import short

PROGRESS = (
    "A dot is a config's first screening, and the line is the best so far. These figures are rough, and only "
    "chose the finalists. Configs that failed or miss a limit are left out, and any other that may not "
    "win is crossed out."
)
IMPORTANCE = (
    "How much the result changes when one axis alone changes, as a share of all such changes. "
    "It is estimated from the configs that the search tried."
)
MOST_WORKLOADS = 12


def progress(
    run_data: RunData, workloads: dict[str, list[Step]], disqualified: frozenset[Point], drawing: Drawing
) -> Spec:
    title = with_unit(run_data.objective().metric, run_data.plan.units)
    end = max(own[-1].seconds for own in workloads.values())
    x = quantity("x", "seconds since the start", [0, end], log=False)
    columns, width = drawing.grid(min(len(workloads), MOST_WORKLOADS), 340)
    panels = []
    for name, own in list(workloads.items())[:MOST_WORKLOADS]:
        values = [step.value for step in own]
        y = quantity("y", title, values, is_wide(values, 4), zero=False)
        data: list[Spec] = [
            {
                "x": one.seconds,
                "y": one.value,
                "best": one.best,
                "out": run_data.space.by_id[one.result.key] in disqualified,
                "tip": run_data.space.by_id[one.result.key].index,
            }
            for one in own
        ]
        data.append({"x": end, "best": own[-1].best})
        dot = {"type": "point", "filled": True, "size": 30, "color": PALETTE[0], "opacity": 0.45}
        line = {"type": "line", "interpolate": "step-after", "color": INK, "strokeWidth": 2}
        layers = [layer(dot, {"y": y, "tooltip": TOOLTIP}), layer(line, {"y": y | {"field": "best"}})]
        layers.append(crosses({"y": y}))
        panels.append(drawing.panel(name, [], width, 250, data) | {"encoding": {"x": x}, "layer": layers})
    return {"concat": panels, "columns": columns}


def importance(shares: dict[str, float], drawing: Drawing) -> Spec:
    data = [{"x": 100 * share, "y": row, "text": f"{share:.0%}"} for row, share in enumerate(shares.values())]
    names = {"labelExpr": drawing.lookup(short(axis, 40) for axis in shares), "title": None, "ticks": False}
    encoding = {
        "x": quantity("x", "share (%)", [100 * share for share in shares.values()], log=False),
        "y": {"field": "y", "type": "ordinal", "axis": names | {"labelPadding": 6}},
    }
    layers = [
        layer({"type": "bar", "height": 18, "color": f"{PALETTE[0]}aa"}, {}),
        layer({"type": "text", "align": "left", "dx": 6, "color": INK}, {"text": {"field": "text"}}),
    ]
    panel = drawing.panel("", [], 600, {"step": 28}, data) | {"encoding": encoding, "layer": layers}
    return {"concat": [panel], "columns": 1}
