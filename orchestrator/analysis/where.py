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


def clauses(text: str) -> list[tuple[str, str, str]]:
    """Each clause's column, operator and value."""
    found: list[tuple[str, str, str]] = []
    position = 0
    while position < len(text) or not found:
        if not (match := CLAUSE.match(text, position)):
            raise BadInput(
                f"cannot read the constraint {text!r}: write COLUMN<VALUE, with one of "
                f"{' '.join(OPERATORS)}, and join several with 'and'"
            )
        value = next(v for v in match.group("double", "single", "bare") if v is not None)
        found.append((match["name"], match["operator"], value))
        position = match.end()
    return found


def parse(text: str, schema: pa.Schema) -> Callable[[Mapping[str, Any]], bool]:
    """A test of rows. A row with no value in a constrained column does not pass."""
    tests = []
    for name, sign, value in clauses(text):
        if name not in schema.names:
            raise unknown("column", name, [n for n in schema.names if not n.endswith(("__low", "__high"))])
        tests.append((name, OPERATORS[sign], typed(name, value, schema.field(name).type)))
    return lambda row: all(row[name] is not None and holds(row[name], value) for name, holds, value in tests)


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
