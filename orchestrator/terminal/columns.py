"""The columns of a table of configs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import bracketed, number
from orchestrator.model.status import Status
from orchestrator.model.units import with_unit
from orchestrator.results.config_result import ConfigResult
from orchestrator.terminal.table import Column

MOST_METRICS = 4
Rows = Sequence[Mapping[str, Any]]


def plain(rows: Rows, name: str, title: str | None = None) -> Column:
    return Column(title or name, [number(row.get(name)) for row in rows])


def axis(rows: Rows, name: str) -> Column:
    values = [row.get(f"{name}__name", row.get(name)) for row in rows]
    return Column(name, ["" if value is None else str(value) for value in values], is_axis=True)


def speedups(rows: Rows) -> Column:
    cells = [bracketed(row.get("speedup"), row.get("speedup__low"), row.get("speedup__high")) for row in rows]
    return Column("speedup", cells)


def estimates(rows: Rows, name: str) -> Column:
    return Column(
        name, [estimate(row.get(name), row.get(f"{name}__low"), row.get(f"{name}__high")) for row in rows]
    )


def estimate(value: Any, low: float | None, high: float | None) -> str:
    """Return a mean with its interval: as ± while that is about symmetric, and else with both ends."""
    if not value or low is None or high is None or high == value:
        return number(value)
    half = (high - low) / 2
    percent = 100 * half / abs(value)
    if percent >= 30:
        ends = [number(float(f"{end:.3g}")) for end in (low, high)]
        return f"{number(value)} [{ends[0]}, {ends[1]}]"
    if abs(low + half - value) > half / 4:  # as when a search's step raises the upper end alone
        return f"{number(value)} [{number(low)}, {number(high)}]"
    return f"{number(value)} ±{percent:{'.1g' if percent < 0.1 else '.1f'}}%"  # never ±0.0%


def config_columns(run_data: RunData, results: Sequence[ConfigResult], lead: Sequence[str]) -> list[Column]:
    """Return the axes, how each config ended, the `lead` metrics, the verdict, and then other metrics."""
    plan, rows = run_data.plan, [result.values for result in results]
    statuses = Column("status", [status_cell(result) for result in results])
    repeats = Column("repeats", [repeats_cell(result) for result in results])
    is_all_ok = set(statuses.cells) <= {Status.OK.value}
    others = dict.fromkeys([*plan.show, *plan.question.costs]) or run_data.first_metrics(MOST_METRICS, lead)
    unmet = " ".join({result.unmet for result in results if result.unmet})
    failed_on = [name for name in run_data.metrics if re.search(rf"(?<!\w){re.escape(name)} is ", unmet)]
    extra = {
        name: plain(rows, name) if lead else estimates(rows, name)
        for name in (*failed_on, *others)
        if name not in lead
    }
    named = {*run_data.space.variant_names, *run_data.space.workload_names}
    columns = [
        *(replace(axis(rows, name), is_dull=name not in named) for name in plan.varying),
        replace(statuses, is_dull=is_all_ok),
        replace(repeats, is_dull=len(set(repeats.cells)) == 1),
        *(estimates(rows, name) for name in lead),
        speedups(rows),
        plain(rows, "verdict"),
        *(replace(column, is_spare=name not in failed_on) for name, column in extra.items()),
    ]
    return [replace(column, title=with_unit(column.title, plan.units)) for column in columns]


def status_cell(result: ConfigResult) -> str:
    status = "screened" if result.is_screened else str(result.status)
    return f"{status}, fails require" if result.status is Status.OK and result.unmet else status


def repeats_cell(result: ConfigResult) -> str:
    has_good_ones = 0 < result.failed_repeats < result.repeats
    return f"{result.repeats} ({result.failed_repeats} failed)" if has_good_ones else str(result.repeats)
