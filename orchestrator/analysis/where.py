"""Constraints such as `memory_peak_gb<40 and dtype==bf16`. They are parsed, never evaluated as code."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from orchestrator.errors import BadInput, unknown

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
CLAUSE = re.compile(
    rf"""\s*(?P<name>[^<>=!\s][^<>=!]*?)\s*(?P<operator>{"|".join(OPERATORS)})\s*
    (?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>[^\s,<>=!"']+))
    (?:\s*$|\s*,|\s+and\s)""",
    re.VERBOSE | re.IGNORECASE,
)


def parse(text: str, schema: pa.Schema) -> Callable[[Mapping[str, Any]], bool]:
    """A test of rows. A row with no value in a constrained column does not pass."""
    clauses, position = [], 0
    while position < len(text) or not clauses:
        if not (match := CLAUSE.match(text, position)):
            raise BadInput(
                f"cannot read the constraint {text!r}: write COLUMN<VALUE, with one of "
                f"{' '.join(OPERATORS)}, and join several with 'and'"
            )
        name, position = match["name"], match.end()
        if name not in schema.names:
            raise unknown("column", name, [n for n in schema.names if not n.endswith(("__low", "__high"))])
        value = next(v for v in match.group("double", "single", "bare") if v is not None)
        clauses.append((name, OPERATORS[match["operator"]], typed(name, value, schema.field(name).type)))
    return lambda row: all(
        row[name] is not None and holds(row[name], value) for name, holds, value in clauses
    )


def typed(name: str, value: str, kind: pa.DataType) -> Any:
    if pa.types.is_string(kind):
        return value
    try:
        return {"true": True, "false": False}[value.lower()] if pa.types.is_boolean(kind) else float(value)
    except (KeyError, ValueError):
        holds = "true or false" if pa.types.is_boolean(kind) else "numbers"
        raise BadInput(
            f"the column {name!r} holds {holds}, so it cannot be compared with {value!r}"
        ) from None
