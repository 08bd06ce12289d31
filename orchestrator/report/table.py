"""The results as columns, for the page's table and its tooltips."""

import math
from typing import Any

from orchestrator.analysis.run_data import RunData
from orchestrator.report.text import printable

MOST_METRICS = 5
LONGEST_TEXT = 400
UNLISTED = ("config__id", "config__baseline")


def columns(run_data: RunData) -> list[dict[str, Any]]:
    """In the order to show them. Those that are not `main` appear on request."""
    plan, results = run_data.plan, run_data.tables.results
    lead = [plan.objective.metric] if plan.objective else []
    metrics = [name for name in plan.show or run_data.metrics[:MOST_METRICS] if name not in lead]
    main = [
        *plan.varying,
        "status",
        *lead,
        "speedup",
        "verdict",
        *metrics,
        *plan.costs,
        "repeats",
        "require__failed",
    ]
    found = []
    for name in dict.fromkeys([*main, *results.column_names]):
        if name not in results.column_names or name in UNLISTED or name.endswith(("__low", "__high")):
            continue
        if results[name].null_count == results.num_rows:
            continue
        column = {"name": printable(name), "main": name in main, "numeric": name in run_data.numeric}
        if name in plan.axes:  # as text: they are exact, and JavaScript would round a large seed
            values = [point.config[name] for point in run_data.space.points]
            column |= {"axis": True, "values": [None if value is None else text(value) for value in values]}
        else:
            column["values"] = list(map(cell, results[name].to_pylist()))
        for end in ("low", "high"):
            if f"{name}__{end}" in run_data.numeric:
                column[end] = list(map(rounded, results[f"{name}__{end}"].to_pylist()))
        found.append(column)
    return found


def text(value: Any) -> str:
    whole = printable(value)
    return whole if len(whole) <= LONGEST_TEXT else whole[:LONGEST_TEXT] + "…"


def cell(value: Any) -> float | str | None:
    if value is None or (type(value) in (int, float) and math.isfinite(value)):
        return value
    return text(value)


def rounded(value: float | None) -> float | None:
    """The ends of intervals are two thirds of the page's data, and are only ever shown to four digits."""
    return float(f"{value:.7g}") if value is not None and math.isfinite(value) else None
