"""Giving each column one type, whatever the trials put in it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from orchestrator.model.columns import Row, is_engines


def axis_column(values: Sequence[Any]) -> pa.Array:
    """Lists, dicts and axes of mixed type are stored as text."""
    kinds = {type(value) for value in values if value is not None}
    fits = all(abs(value) < 2**63 for value in values if type(value) is int)
    if fits and (kinds <= {int, float} or kinds in ({bool}, {str})):
        return array(values)
    return pa.array([as_text(value) for value in values], pa.string())


def metric_columns(name: str, values: Sequence[Any]) -> dict[str, pa.Array]:
    """Text in a column of numbers or booleans moves to `<name>__text`, so that the rest keeps its type."""
    kinds = {type(value) for value in values if value is not None}
    if str not in kinds or len(kinds) == 1:
        return {name: array(values)}
    return {
        name: array([None if isinstance(value, str) else value for value in values]),
        f"{name}__text": array([value if isinstance(value, str) else None for value in values]),
    }


def array(values: Sequence[Any]) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    for kind, arrow in ((bool, pa.bool_()), (int, pa.int64())):
        if kinds == {kind}:
            return pa.array(values, arrow)
    if kinds == {str}:
        return pa.array([as_text(value) for value in values], pa.string())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return None if value is None else json.dumps(value, sort_keys=True)


def table(rows: Sequence[Row], axes: Sequence[str], fixed: Mapping[str, pa.DataType]) -> pa.Table:
    """Axes first, then metrics, then the `fixed` columns, which are there even if no row has them."""
    columns = {axis: axis_column([row.get(axis) for row in rows]) for axis in axes}
    for axis in filter(is_engines, axes):  # it is text even if no row has a value
        columns[axis] = columns[axis].cast(pa.string())
    for name in dict.fromkeys(name for row in rows for name in row):
        if name not in columns and name not in fixed:
            columns |= metric_columns(name, [row.get(name) for row in rows])
    return pa.table(
        columns | {name: pa.array([row.get(name) for row in rows], kind) for name, kind in fixed.items()}
    )


def kinds(schema: pa.Schema) -> dict[str, type]:
    """Return whether each column holds text, booleans or numbers."""
    python_types = {pa.string(): str, pa.bool_(): bool}
    return {field.name: python_types.get(field.type, float) for field in schema}
