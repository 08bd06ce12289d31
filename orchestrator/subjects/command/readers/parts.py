"""What the readers share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from orchestrator.model.readout import Case
from orchestrator.model.values import number_of
from orchestrator.trial.outcome import scalar

Row = dict[str, Any]
UNNAMED = ""  # the case of a file that holds one result


class Unreadable(Exception):
    """The results cannot be used. The message follows "cannot read FILE: "."""


class Cell(str):
    """A field of a CSV file. In a case's name it stays as written. As a metric it is what it looks like."""


def typed(value: Any) -> Any:
    """Return a field as a number, a boolean, text or None."""
    if not isinstance(value, Cell):
        return scalar(value)
    if (number := number_of(value)) is not None:
        return scalar(number)
    return {"": None, "true": True, "false": False}.get(value.lower(), str(value))


def is_numeric(value: Any) -> bool:
    return type(value) in (int, float)


def numbers(row: Mapping[str, Any], prefix: str = "") -> Row:
    """Return the fields that are numbers."""
    return {prefix + name: typed(value) for name, value in row.items() if is_numeric(typed(value))}


def the_only(rows: Sequence[Row]) -> Row:
    if len(rows) > 1:
        raise Unreadable(f"it holds {len(rows)} runs, not one. --results-key makes each a case")
    return rows[0]


def averaged(cases: Sequence[Case], main: str) -> list[Case]:
    """Make one case of those with one name, which are a tool's own repetitions. One failure fails it."""
    by_name = defaultdict(list)
    for case in cases:
        by_name[case.name].append(case)
    found = []
    for repetitions in by_name.values():
        first = repetitions[0]
        failures = [case for case in repetitions if case.status.is_failure]
        if failures or len(repetitions) == 1:
            found.append(failures[0] if failures else first)
            continue
        metrics = dict(first.metrics)
        for name in first.metrics:
            values = [case.metrics.get(name) for case in repetitions]
            if all(map(is_numeric, values)):
                metrics[name] = fmean(values)  # type: ignore[arg-type]
        found.append(replace(first, metrics=metrics, series={main: [c.metrics[main] for c in repetitions]}))
    return found


def told_apart(cases: Sequence[Case]) -> list[Case]:
    """Number the later ones of different cases that a tool has given one name."""
    seen: dict[str, int] = defaultdict(int)
    found = []
    for case in cases:
        seen[case.name] += 1
        found.append(case if seen[case.name] == 1 else replace(case, name=f"{case.name} #{seen[case.name]}"))
    return found
