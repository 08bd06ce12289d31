"""Constraints such as `memory_peak_gb<40 and dtype==bf16`. They are parsed, never evaluated as code."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
OF_BASELINE = rf"(?:(?P<before>{NUMBER})\s*\*\s*)?baseline(?:\s*\*\s*(?P<after>{NUMBER}))?"
CLAUSE = re.compile(
    rf"""\s*(?P<column>[^<>=!\s][^<>=!]*?)\s*(?P<sign>{"|".join(OPERATORS)})\s*
    (?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<relative>{OF_BASELINE})|(?P<bare>[^\s,<>=!"']+))
    (?:\s*$|\s*,|\s+and\s)""",
    re.VERBOSE | re.IGNORECASE,
)
BOOLEANS = {"true": True, "false": False}
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Clause:
    column: str
    sign: str
    value: str  # as it was typed
    factor: float | None = None  # in a column of numbers, the limit is this times the baseline's value

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    def limit(self, kind: type, baseline: Values) -> Any:
        """Return what a value of this type is compared with. None if that needs a missing baseline value."""
        if issubclass(kind, str):
            return self.value
        if kind is not bool and self.factor is not None:
            theirs = baseline.get(self.column)
            return self.factor * theirs if isinstance(theirs, int | float) else None
        try:
            return BOOLEANS[self.value.lower()] if kind is bool else float(self.value)
        except (KeyError, ValueError):
            holds = "true or false" if kind is bool else "numbers"
            raise BadInput(
                f"the column {self.column!r} holds {holds}, so it cannot be compared with {self.value!r}"
            ) from None

    def why_not(self, values: Values, baseline: Values) -> str | None:
        """Return why a config fails this clause, or None if it passes. A null fails."""
        value = values.get(self.column)
        if value is None:
            return f"it has no {self.column}"
        limit = self.limit(type(value), baseline)
        if limit is None:
            return f"its baseline has no {self.column}"
        if OPERATORS[self.sign](value, limit):
            return None
        shown = f"{value:.6g}" if isinstance(value, float) else value
        is_relative = self.factor is not None and isinstance(limit, float)
        return f"{self.column} is {shown}, which fails {self}" + (f" ({limit:.6g})" if is_relative else "")


@dataclass(frozen=True)
class Constraint:
    """Clauses that must all hold."""

    clauses: tuple[Clause, ...]

    def check(self, kinds: Mapping[str, type]) -> None:
        """Raise `BadInput` unless the constraint makes sense for columns of these types."""
        for clause in self.clauses:
            if clause.column not in kinds:
                names = [name for name in kinds if not name.endswith(("__low", "__high"))]
                raise unknown("column", clause.column, names)
            clause.limit(kinds[clause.column], {})

    def why_not(self, values: Values, baseline: Values | None = None) -> str | None:
        """Return every reason why a config fails, or None if it passes."""
        reasons = [clause.why_not(values, baseline or {}) for clause in self.clauses]
        return "; ".join(filter(None, reasons)) or None


def parse(text: str, may_name_baseline: bool = False) -> Constraint:
    """Read a constraint. With `may_name_baseline`, a limit can be `baseline` or `NUMBER*baseline`."""
    clauses: list[Clause] = []
    position = 0
    while position < len(text) or not clauses:
        match = CLAUSE.match(text, position)
        if not match:
            raise BadInput(
                f"cannot read the constraint {text!r}: write COLUMN<VALUE, with one of "
                f"{' '.join(OPERATORS)}, and join several with 'and'"
            )
        value = next(v for v in match.group("double", "single", "relative", "bare") if v is not None)
        factor = None
        if match["relative"] and may_name_baseline:
            factor = float(match["before"] or 1) * float(match["after"] or 1)
        clauses.append(Clause(match["column"], match["sign"], value, factor))
        position = match.end()
    return Constraint(tuple(clauses))
