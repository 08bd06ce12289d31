"""Turning typed text into a value. Axes, constraints, result files and the studies all read text here."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeGuard

from orchestrator.errors import BadInput

COLOURS = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[()][0-9A-Z]"
)  # the second is in the reset that tput prints
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
RANGE = re.compile(r"(-?(?:0|[1-9][0-9]{0,17})) *\.\. *(-?(?:0|[1-9][0-9]{0,17}))")
PADDED = re.compile(r"(-?[0-9]+)\.([0-9]+0)")  # as 0.10 is, and the version 3.10


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_positive(value: Any) -> TypeGuard[float]:
    return is_number(value) and value > 0


def number_of(text: str) -> int | float | None:
    """Return the number that a text spells, or None. `007`, `+1`, `1e-4`, `inf` and `nan` are numbers."""
    for kind in (int, float) if "_" not in text else ():
        with suppress(ValueError):
            return kind(text)
    return None


def value_of(text: str) -> Any:
    """Return the value that a text spells in JSON or in Python, or else the text."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return str(text)


def range_of(text: str) -> range | None:
    """Return the integers that a text such as `1..512` stands for, with both ends."""
    if not (match := RANGE.fullmatch(text)):
        return None
    first, last = map(int, match.groups())
    if first > last:
        raise BadInput(f"the range {text} is empty; write {last}..{first}")
    return range(first, last + 1)


def version_among(axis: str, texts: Sequence[str]) -> str | None:
    """Return a value that ends in 0 and is, by its axis's name or by its neighbours, a version."""
    for text in texts:
        if not (match := PADDED.fullmatch(text)):
            continue
        major, minor = match[1], int(match[2])
        neighbours = {f"{major}.{minor + step}" for step in (-2, -1, 1, 2)} | {str(float(text))}
        if "version" in axis.lower() or (minor and not neighbours.isdisjoint(texts)):
            return text
    return None


def table_values(axis: str, texts: Sequence[str]) -> dict[str, int | float | str]:
    """Return what the tables hold for each of the texts that a program gets on one axis.

    A number that would lose something stays text: `007`, the `3.10` that may be a version, and either of
    `1e-4,0.0001`. This decides only the column's type. Labels, ids and the program keep the text.
    """
    numbers = {text: number_of(text) for text in texts if PLAIN_NUMBER.fullmatch(text) and text != "-0"}
    padded = [float(text) for text in numbers if PADDED.fullmatch(text)]
    is_padding = (
        len(numbers) == len(set(texts))
        and not version_among(axis, texts)
        and (all(abs(number) < 1 for number in padded) or any(map(float.is_integer, padded)))
    )
    spellings = Counter(map(repr, numbers.values()))
    found: dict[str, int | float | str] = {}
    for text in map(str, texts):
        number = numbers.get(text)
        found[text] = text
        if number is not None and abs(number) < math.inf and (is_padding or not PADDED.fullmatch(text)):
            found[text] = number if repr(number) == text or spellings[repr(number)] == 1 else text
    return found
