"""The results as columns, for the page's table, its filter, its CSV and its tooltips."""

import math
from typing import Any

import pyarrow as pa

from orchestrator.analysis.formats import FORMULA
from orchestrator.analysis.run_data import RunData
from orchestrator.model import constraint
from orchestrator.model.units import unit_to_print
from orchestrator.report.text import verdict_word, worded_below
from orchestrator.stats.verdict import Verdict

MOST_METRICS = 5
UNLISTED = ("config__id", "config__baseline")
LARGEST_EXACT = 2**53  # of JavaScript's integers


def data(run_data: RunData) -> dict[str, Any]:
    results = run_data.tables.results
    return {
        "name": run_data.plan.name,
        "rows": results.num_rows,
        "columns": columns(run_data),
        "stored": results.column_names,
        "grammar": grammar(),
        "formula": FORMULA.pattern,
    }


def grammar() -> dict[str, Any]:
    """Return what the page needs to read a filter as `--where` does."""
    patterns = constraint.PATTERNS | {"sign": constraint.SIGN, "value": constraint.NEXT_VALUE}
    return {
        "patterns": {name: pattern.replace("(?P<", "(?<") for name, pattern in patterns.items()},
        "symbols": constraint.SYMBOLS,
        "listSigns": constraint.LIST_SIGNS,
        "caseless": constraint.CASELESS,
        "deepest": constraint.DEEPEST,
        "advice": constraint.ADVICE,
    }


def columns(run_data: RunData) -> list[dict[str, Any]]:
    """Return every column, exact, in the order to show them.

    Those that are `main` are shown, those that are `listed` appear on request, and any can be filtered by.
    """
    plan, results = run_data.plan, run_data.tables.results
    lead = [plan.question.objective.metric] if plan.question.objective else []
    metrics = [name for name in plan.show or run_data.first_metrics(MOST_METRICS) if name not in lead]
    role = ["best__role"] if any(result.is_screened for result in run_data.results) else []
    main = [*plan.varying, "status", *role, *lead, "speedup", "verdict", *metrics, *plan.question.costs]
    main += ["repeats", "require__failed"]
    found = []
    for name in dict.fromkeys([*main, *results.column_names]):
        if name not in run_data.kinds:
            continue
        stored = results[name]
        is_empty = stored.null_count == results.num_rows
        is_listed = not (is_empty or name in UNLISTED or name.endswith(("__low", "__high")))
        column: dict[str, Any] = {
            "name": name,
            "kind": "int" if pa.types.is_integer(stored.type) else run_data.kinds[name].__name__,
            "unit": unit_to_print(name, plan.units),
            "listed": is_listed,
            "main": is_listed and name in main,
            "values": list(map(exact, stored.to_pylist())),
        }
        if name in plan.axes:  # as they were written, and with enums by name
            values = [point.config[name] for point in run_data.space.points]
            column |= {"axis": True, "texts": [None if value is None else str(value) for value in values]}
        if name in ("speedup", "verdict"):
            column["words"] = {verdict: verdict_word(verdict, plan) for verdict in Verdict}
        if name == "speedup":
            column["wordedBelow"] = worded_below(plan)
        if name == "verdict":
            column["texts"] = list(map(column["words"].get, column["values"]))
        if name in run_data.space.numeric and run_data.kinds[name] is str:  # it sorts by its numbers
            column["ranks"] = [
                None if p.config[name] is None else p.ranks[name] for p in run_data.space.points
            ]
        found.append(column)
    return found


def exact(value: Any) -> Any:
    """Return a value for JSON. A number that JavaScript would not get from it unchanged becomes text."""
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    return str(value) if type(value) is int and abs(value) >= LARGEST_EXACT else value
