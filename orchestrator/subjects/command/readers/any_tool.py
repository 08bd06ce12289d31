"""The results of any other tool. The user says where its rows are, and which fields name a case."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from orchestrator.errors import unknown
from orchestrator.measure.recorder import recorder
from orchestrator.model.readout import Case, Readout
from orchestrator.subjects.command.readers.parts import UNNAMED, Cell, Row, Unreadable, is_numeric, typed


def read(rows: list[Row], path: str | None, key: tuple[str, ...]) -> Readout:
    if path:
        rows = [row for document in rows for row in rows_at(document, path, key)]
    flat = [dict(fields(row)) for row in rows]
    if not flat:
        raise Unreadable(f"it has no rows at {path}")
    if not key and len(flat) > 1:
        raise Unreadable(f"it has {len(flat)} rows. Name the fields that tell them apart{key_hint(flat)}")
    cases = [case_of(row, key) for row in flat]
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise Unreadable(
            f"{count} rows are called {name!r}. Name enough fields to tell them apart{key_hint(flat)}"
        )
    return Readout(cases)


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


def fields(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a row's fields, with dotted names for nested ones."""
    for name, value in row.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def case_of(row: Row, key: tuple[str, ...]) -> Case:
    metrics, series = {}, {}
    for name, value in row.items():
        if name in key:
            continue
        if not isinstance(value, list):
            metrics[name] = typed(Cell(value) if isinstance(value, str) else value)  # some quote numbers
        elif value and all(map(is_numeric, value)):
            series[name] = [float(item) for item in value]
        elif any(isinstance(item, dict) for item in value):
            recorder.warn(f"the rows under {name!r} were dropped. --results-rows reads them")
    return Case(name_of(row, key), metrics, series)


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
