"""Constraints such as `memory_peak_gb<40 and dtype==bf16,fp16`. They are parsed, never evaluated as code.

The report's filter reads the same grammar, in `report/assets/constraint.js`, with the patterns from here.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.model.values import number_of

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
SYMBOLS = {"≤": "<=", "≥": ">=", "≠": "!="}
LIST_SIGNS = ("=", "==", "!=")  # those that take several values
CASELESS = ("status", "verdict")  # the engine's own words. In a user's column, `N` and `n` differ.
BOOLEANS = {"true": True, "false": False}
DEEPEST = 20  # parentheses

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
SIGN = "|".join([*OPERATORS, *SYMBOLS])
OF_BASELINE = rf"(?:(?P<before>{NUMBER})\s*\*\s*)?baseline(?:\s*\*\s*(?P<after>{NUMBER}))?"
VALUE = (
    rf"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<relative>{OF_BASELINE})|(?P<bare>[^\s,<>=!"']+))"""
)
# A comma also joins clauses, so what follows it is a value only if it does not begin one.
NEXT_VALUE = rf"""\s*,\s*(?![^\s,"']*(?:{SIGN})){VALUE}"""
PATTERNS = {
    "clause": rf"\s*(?P<column>[^<>=!\s][^<>=!]*?)\s*(?P<sign>{SIGN})\s*{VALUE}(?=\)*(?:[\s,]|$))",
    "value": rf"{NEXT_VALUE}(?=[\s)]*(?:,|$|\s\(|\s(?:and|or)[\s(]|\s[^\s<>=!]+\s*(?:{SIGN})))",
    "or": r"\s+or(?=[\s(])",
    # A space joins only before a group or a column of one word, so that `ms<5 s and n>1` is refused.
    "and": rf"\s*,|\s+and(?=[\s(])|\s+(?=\(|[^\s<>=!]+\s*(?:{SIGN}))",
    "open": r"\s*\(",
    "close": r"\s*\)",
    "end": r"\s*$",
}
ADVICE = f"write COLUMN<VALUE, with one of {' '.join(OPERATORS)}, and join several with 'and' or 'or'"
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Clause:
    column: str
    sign: str
    values: tuple[str, ...]  # as they were typed. With several, = asks for any of them and != for none.
    factor: float | None = None  # in a column of numbers, the limit is this times the baseline's value

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{','.join(self.values)}"

    def limit(self, kind: type, baseline: Values, place: int = 0) -> Any:
        """Return what a value of this type is compared with. None if that needs a missing baseline value."""
        text = self.values[place]
        if issubclass(kind, str):
            return text.lower() if self.column in CASELESS else text
        if kind is not bool and self.factor is not None:
            theirs = baseline.get(self.column)
            return self.factor * theirs if isinstance(theirs, int | float) else None
        try:
            if kind is int and re.fullmatch("[-+]?[0-9]+", text):
                return int(text)  # a float would round a large seed
            return BOOLEANS[text.lower()] if kind is bool else float(text)
        except (KeyError, ValueError):
            holds = "true or false" if kind is bool else "numbers"
            raise BadInput(
                f"the column {self.column!r} holds {holds}, so it cannot be compared with {text!r}"
            ) from None

    def limits(self, kind: type, baseline: Values) -> list[Any]:
        return [self.limit(kind, baseline, place) for place in range(len(self.values))]

    def _holds(self, value: Any, limit: Any) -> bool:
        """Text is less or more than a number only if it spells one. Whether it is equal goes by the text."""
        if isinstance(value, str) and self.sign not in LIST_SIGNS and number_of(limit) is not None:
            value, limit = number_of(value), number_of(limit)
        return value is not None and OPERATORS[self.sign](value, limit)

    def why_not(self, values: Values, baseline: Values) -> str | None:
        """Return why a config fails this clause, or None if it passes. A null fails."""
        value = values.get(self.column)
        if value is None:
            return f"it has no {self.column}"
        limits = self.limits(type(value), baseline)
        limit = limits[0]
        if limit is None:
            return f"its baseline has no {self.column}"
        enough = all if self.sign == "!=" else any
        if enough(self._holds(value, one) for one in limits):
            return None
        shown = f"{value:.6g}" if isinstance(value, float) else value
        is_relative = self.factor is not None and isinstance(limit, float)
        return f"{self.column} is {shown}, which fails {self}" + (f" ({limit:.6g})" if is_relative else "")


ClauseTest = Callable[[Clause], "str | None"]  # returns why a clause fails


@dataclass(frozen=True)
class Either:
    """Constraints of which one must hold."""

    options: tuple[Constraint, ...]

    def __str__(self) -> str:
        return f"({' or '.join(map(str, self.options))})"

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return tuple(clause for option in self.options for clause in option.clauses)

    def judged(self, judge: ClauseTest) -> str | None:
        """An option such as `impl==torch` only exempts some configs, so a limit's reason is enough."""
        reasons = [option.judged(judge) for option in self.options]
        of_limits = [
            reason
            for option, reason in zip(self.options, reasons, strict=True)
            if any(clause.sign not in LIST_SIGNS for clause in option.clauses)
        ]
        return ", and ".join(dict.fromkeys(filter(None, of_limits or reasons))) if all(reasons) else None


@dataclass(frozen=True)
class Constraint:
    """Terms that must all hold."""

    terms: tuple[Clause | Either, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.terms))

    @property
    def clauses(self) -> tuple[Clause, ...]:
        """Every clause that is named. One under an `or` need not hold."""
        return tuple(c for term in self.terms for c in (term.clauses if isinstance(term, Either) else [term]))

    def bounds(self, column: str) -> bool:
        """Return whether every way to meet the constraint has a clause on this column."""
        return any(
            all(option.bounds(column) for option in term.options)
            if isinstance(term, Either)
            else term.column == column
            for term in self.terms
        )

    def check(self, kinds: Mapping[str, type]) -> None:
        """Raise `BadInput` unless the constraint makes sense for columns of these types."""
        for clause in self.clauses:
            if clause.column not in kinds:
                names = [name for name in kinds if not name.endswith(("__low", "__high"))]
                raise unknown("column", clause.column, names)
            clause.limits(kinds[clause.column], {})

    def why_not(self, values: Values, baseline: Values | None = None) -> str | None:
        """Return why a config fails, or None if it passes."""
        return self.judged(lambda clause: clause.why_not(values, baseline or {}))

    def judged(self, judge: ClauseTest) -> str | None:
        """Return why the whole fails, given a judge of single clauses."""
        reasons = [term.judged(judge) if isinstance(term, Either) else judge(term) for term in self.terms]
        return "; ".join(filter(None, reasons)) or None


def joined(texts: Iterable[str]) -> str:
    """Return the text of a constraint that holds when all of these do."""
    parts = list(texts)
    has_or = re.compile(PATTERNS["or"], re.IGNORECASE).search
    return " and ".join(f"({text})" if len(parts) > 1 and has_or(text) else text for text in parts)


def parse(text: str, may_name_baseline: bool = False, columns: Container[str] = ()) -> Constraint:
    """Read a constraint. With `may_name_baseline`, a limit can be `baseline` or `NUMBER*baseline`.

    `columns` settles whether `m=a,peak gb<3` has a list of two values, or names the column `peak gb`.
    """
    reader = ConstraintParser(text, may_name_baseline, columns)
    found = reader.alternatives()
    if not reader.take("end"):
        raise reader.refusal()
    return found


class ConstraintParser:
    """Reads a constraint from left to right. `and` binds tighter than `or`."""

    def __init__(self, text: str, may_name_baseline: bool, columns: Container[str]) -> None:
        self._text, self._may_name_baseline, self._columns = text, may_name_baseline, columns
        self._position = 0
        self._depth = 0  # the parentheses that are open

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(PATTERNS[pattern], re.IGNORECASE).match(self._text, self._position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self._position = match.end()
        return match

    def refusal(self, advice: str = ADVICE) -> BadInput:
        rest = self._text[self._position :].strip()
        place = f" at {rest!r}" if rest and self._position else ""
        return BadInput(f"cannot read the constraint {self._text!r}{place}: {advice}")

    def alternatives(self) -> Constraint:
        options = [self._all()]
        while self.take("or"):
            options.append(self._all())
        return options[0] if len(options) == 1 else Constraint((Either(tuple(options)),))

    def _all(self) -> Constraint:
        terms = self._terms()
        while not self.peek("or") and self.take("and") and not self.peek("end") and not self.peek("close"):
            terms += self._terms()
        return Constraint(terms)

    def _terms(self) -> tuple[Clause | Either, ...]:
        """Read a clause, or a constraint in parentheses. Those that close within a name are part of it."""
        match = self.peek("clause")
        if not match:
            raise self.refusal()
        if not (unclosed(match["column"]) > 0 and self.take("open")):
            return (self._clause(match),)
        self._depth += 1
        if self._depth > DEEPEST:
            raise self.refusal("it has too many parentheses")
        inner = self.alternatives()
        if not self.take("close"):
            raise self.refusal("a parenthesis is not closed")
        self._depth -= 1
        return inner.terms

    def _clause(self, match: re.Match[str]) -> Clause:
        sign = SYMBOLS.get(match["sign"], match["sign"])
        values = [self._value(match)]
        while sign in LIST_SIGNS and (more := self.peek("value")) and not self._begins_term(more):
            values.append(self._value(more))
        factor = None
        if match["relative"] and self._may_name_baseline and len(values) == 1:
            factor = float(match["before"] or 1) * float(match["after"] or 1)
        return Clause(match["column"], sign, tuple(values), factor)

    def _begins_term(self, value: re.Match[str]) -> bool:
        """Return whether what looks like one more value is the start of a column's name or of a group."""
        after_comma = self._text.index(",", value.start()) + 1
        clause = re.match(PATTERNS["clause"], self._text[after_comma:], re.IGNORECASE)
        return bool(clause and clause["column"] in self._columns) or unclosed(value["bare"] or "") > 0

    def _value(self, match: re.Match[str]) -> str:
        """Take a value, without the parentheses at its end that close a group."""
        value = next(v for v in match.group("double", "single", "relative", "bare") if v is not None)
        self._position = match.end()
        while match["bare"] and self._depth and value.endswith(")") and unclosed(value) < 0:
            value = value[:-1]
            self._position -= 1
        if match["bare"] and not value:
            raise self.refusal()
        return value


def unclosed(text: str) -> int:
    return text.count("(") - text.count(")")
