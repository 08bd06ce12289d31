"""What the readers share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.readout import Case
from orchestrator.model.status import Status
from orchestrator.subjects.command import decimals
from orchestrator.subjects.command.reading import NeedsChoice, NotPrinted, Reading, is_numeric, series_among
from orchestrator.trial.outcome import scalar

Row = dict[str, Any]
UNNAMED = ""  # the case of a file that holds one result


class Unreadable(Exception):
    """The results cannot be used. The message follows "cannot read FILE: "."""


class Cell(str):
    """A field of a CSV file. In a case's name it stays as written. As a metric it is what it looks like."""

    number: int | float | None = None  # set by `read_cells`


def read_cells(rows: Sequence[Row], reading: Reading, matters: Callable[[str], bool]) -> None:
    """Give each cell its number. An ambiguous one stays text, or raises if its column `matters`."""
    cells = [(name, cell) for row in rows for name, cell in row.items() if isinstance(cell, Cell)]
    beside = next((cell for _, cell in cells if decimals.needs_comma(cell)), None)
    for name, cell in cells:
        try:
            value = decimals.number(name, cell, reading.decimal, beside)
        except NeedsChoice:
            if matters(name):
                raise
        else:
            cell.number = None if isinstance(value, str) else value


def typed(value: Any) -> Any:
    """Return a field as a number, a boolean, text or None."""
    if not isinstance(value, Cell):
        return scalar(value)
    if value.number is not None:
        return scalar(value.number)
    return {"": None, "true": True, "false": False}.get(value.lower(), str(value))


def numbers(row: Mapping[str, Any], prefix: str = "") -> Row:
    """Return the fields that are numbers."""
    return {prefix + name: typed(value) for name, value in row.items() if is_numeric(typed(value))}


def the_only(rows: Sequence[Row]) -> Row:
    if len(rows) > 1:
        raise Unreadable(f"it holds {len(rows)} runs, not one. --results-key makes each a case")
    return rows[0]


def checked(case: Case, row: Row) -> Case:
    """Return the case as an error if its row says that the run failed, or was not whole."""
    codes = row.get("exit_codes")
    if isinstance(codes, list) and (bad := [code for code in codes if code != 0]):
        ending = "by a signal" if bad[0] is None else f"with status {bad[0]}"
        reason = f"{len(bad)} of its {len(codes)} runs failed, the first {ending}"
    elif typed(row.get("error_occurred")) is True:
        reason = str(row.get("error_message") or "it reported an error")
    elif typed(row.get("was_cancelled")) is True:
        reason = "the run was cancelled"
    elif typed(row.get("is_complete")) is False:
        reason = f"the run is incomplete. {row.get('incomplete_reason') or ''}".strip(". ")
    else:
        return case
    return replace(case, status=Status.ERROR, error=reason)


def combined(cases: Sequence[Case], reading: Reading, advice: str = "") -> list[Case]:
    """Make one case of those with one name, which are repetitions or steps. One failure fails it."""
    by_name = defaultdict(list)
    for case in cases:
        by_name[case.name].append(case)
    found = []
    for name, own in by_name.items():
        if failure := next((case for case in own if case.status.is_failure), None):
            found.append(failure)
            continue
        columns: dict[str, list[Any]] = defaultdict(list)
        series: dict[str, list[float]] = defaultdict(list)
        for case in own:
            for metric, value in case.metrics.items():
                columns[metric] += [] if value is None else [value]
            for metric, values in case.series.items():
                (columns if reading.asks_for(metric) else series)[metric] += values
        series |= series_among(columns)
        try:
            metrics = reading.taken({metric: values or [None] for metric, values in columns.items()}, advice)
            found.append(Case(name, metrics, dict(series)))
        except NotPrinted as error:
            found.append(Case(name, status=Status.ERROR, error=str(error)))
    return found


def told_apart(cases: Sequence[Case]) -> list[Case]:
    """Number the later ones of different cases that a tool has given one name."""
    seen: dict[str, int] = defaultdict(int)
    found = []
    for case in cases:
        seen[case.name] += 1
        found.append(case if seen[case.name] == 1 else replace(case, name=f"{case.name} #{seen[case.name]}"))
    return found
