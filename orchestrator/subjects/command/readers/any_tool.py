"""The results of any other tool. The user says where its rows are, and which fields name a case."""

import json
from dataclasses import replace
from typing import Any

from orchestrator.errors import unknown
from orchestrator.measure.recorder import recorder
from orchestrator.model.readout import Case, Readout
from orchestrator.subjects.command.printed_json import fields, has_rows
from orchestrator.subjects.command.readers import bench_serving
from orchestrator.subjects.command.readers.parts import (
    UNNAMED,
    Cell,
    Row,
    Unreadable,
    checked,
    combined,
    read_cells,
    typed,
)
from orchestrator.subjects.command.reading import NeedsChoice, Reading, is_numeric


def read(rows: list[Row], path: str | None, key: tuple[str, ...], reading: Reading) -> Readout:
    if path:
        rows = [row for document in rows for row in rows_at(document, path, key)]
    if not rows:
        raise Unreadable(f"it has no rows at {path}")
    # Some tools quote their numbers.
    flat = [{name: Cell(v) if isinstance(v, str) else v for name, v in fields(row)} for row in rows]
    values = [{name: value for name, value in row.items() if name not in key} for row in flat]
    read_cells(values, reading, lambda name: reading.asks_for(name) or not reading.needed)
    cases = [checked(case_of(name_of(row, key), own), row) for row, own in zip(flat, values, strict=True)]
    check_for_metrics(cases, values, reading)
    readout = Readout(cases)
    if all(map(bench_serving.recognises, flat)):
        readout = bench_serving.with_requests(readout, flat)
    if not reading.needed and not reading.take:  # nothing says which of the fields matter
        numeric = (name for case in cases for name, value in case.metrics.items() if is_numeric(value))
        reading = replace(reading, needed=frozenset(numeric))
    advice = f". If the rows are different cases, name the fields that tell them apart{key_hint(flat)}"
    return replace(readout, cases=combined(readout.cases, bench_serving.keeping_failures(reading), advice))


def check_for_metrics(cases: list[Case], rows: list[Row], reading: Reading) -> None:
    """Raise if the results would leave the program's wall time to decide, though they were asked for."""
    unread = next((name for row in rows for name, value in row.items() if has_rows(value)), None)
    found = {name for c in cases for name, value in c.metrics.items() if is_numeric(value)}
    found.update(name for case in cases for name in case.series if reading.asks_for(name))
    if unread and (not found or not reading.needed):
        raise NeedsChoice(
            f"the results have their rows under {unread!r}. Read them with --results-rows {unread}, "
            "and name the field that decides with --minimize or --maximize"
        )
    if unread:
        recorder.warn(f"the rows under {unread!r} are no metrics. --results-rows reads them")
    if not found and not any(case.error or not reading.needed.isdisjoint(case.metrics) for case in cases):
        raise Unreadable(f"it has no metric: none of its fields is a number ({', '.join(rows[0])})")


def rows_at(document: Row, path: str, key: tuple[str, ...]) -> list[Row]:
    """Return the rows at a dotted path. In an object of objects, each one's name fills the key."""
    found: Any = document
    for step in [path] if path in document else path.split("."):
        if not isinstance(found, dict) or step not in found:
            raise Unreadable(str(unknown("field", step, found if isinstance(found, dict) else ())))
        found = found[step]
    if isinstance(found, dict):
        if key and all(isinstance(row, dict) for row in found.values()):
            return [{key[0]: name} | row for name, row in found.items()]
        return [found]
    if not isinstance(found, list) or not all(isinstance(row, dict) for row in found):
        raise Unreadable(f"{path} is not a list of objects")
    return found


def case_of(name: str, row: Row) -> Case:
    metrics = {field: typed(value) for field, value in row.items() if not isinstance(value, list)}
    series = {
        field: [float(item) for item in value]
        for field, value in row.items()
        if isinstance(value, list) and value and all(map(is_numeric, value))
    }
    return Case(name, metrics, series)


def name_of(row: Row, key: tuple[str, ...]) -> str:
    """Return the key's value, or "field=value" for each of several."""
    texts = {}
    for field in key:
        if field not in row:
            raise Unreadable(f"a row lacks the key: {unknown('field', field, row)}")
        texts[field] = str(row[field]) if isinstance(row[field], str) else json.dumps(row[field])
    if len(key) != 1:
        return " ".join(f"{field}={text}" for field, text in texts.items()) or UNNAMED
    if not texts[key[0]]:
        raise Unreadable(f"a row's {key[0]} is empty")
    return texts[key[0]]


def key_hint(rows: list[Row]) -> str:
    """Return the end of a message: an example of a key, and the fields that there are."""
    unique = [name for name in rows[0] if len({repr(row.get(name)) for row in rows}) == len(rows)]
    names = [name for name in unique if type(typed(rows[0][name])) is not float]
    return f", as in --results-key {names[0] if names else 'A,B'} (fields: {', '.join(rows[0])})"
