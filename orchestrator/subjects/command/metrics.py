"""Finding a command's metrics in its output, with patterns."""

import re
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.model import units
from orchestrator.model.values import COLOURS, number_of

GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
UNIT = "unit"  # the name of a pattern's group for it
WORD = r"[^\W\d_]+(?:/[a-z]+)?"
WITH_UNIT = re.compile(rf"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)(\s*)({WORD})")
NEXT_WORD = re.compile(rf"[ \t]*({WORD})")
NAMES_TOO = ("B", "h")  # 7B is a model's name, and 7 B is a size
LABELS_TOO = ("min", "h")  # of the next value, as in "mean 4.2 min 3.9"


class NotPrinted(Exception):
    """The command ended well, but without a metric that was asked for."""


def pattern(name: str, text: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise BadInput(f"the pattern of {name!r} is no regular expression: {error}") from None
    if compiled.groups - bool(unit_group(name, compiled)) != 1 and name not in compiled.groupindex:
        raise BadInput(
            rf"the pattern of {name!r} needs one group around the value, as in 'took (\S+) ms'. "
            r"For a unit that changes, write 'took (\S+) (?P<unit>\w+)'"
        )
    return compiled


def unit_group(name: str, wanted: re.Pattern[str]) -> int | None:
    return wanted.groupindex.get(UNIT) if name != UNIT and wanted.groups > 1 else None


def value_group(name: str, wanted: re.Pattern[str]) -> int:
    return wanted.groupindex.get(name, 2 if unit_group(name, wanted) == 1 else 1)


def plain(output: bytes) -> str:
    """Return output as text, without colours, and with each redraw of a progress bar as a line."""
    return COLOURS.sub("", output.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def read(
    stdout: str, stderr: str, patterns: Mapping[str, re.Pattern[str]]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return each pattern's value, and the units of those that have one."""
    values, kept_units = {}, {}
    for name, wanted in patterns.items():
        matches = list(wanted.finditer(stdout)) or list(wanted.finditer(stderr))
        if not matches or matches[-1][value_group(name, wanted)] is None:
            raise NotPrinted(f"nothing in the output matches the pattern of {name}, {wanted.pattern}")
        text, unit = captured(name, matches[-1])
        value = number(text)
        if unit and not isinstance(value, str):
            kept_units[name] = units.unit_for(name, unit)
            value = units.convert(value, unit, kept_units[name])
        elif not isinstance(value, str) and (printed := unit_after(name, matches[-1])):
            kept_units[name] = printed  # it is converted only if another trial prints another
        values[name] = value
        if AMBIGUOUS.fullmatch(text):
            recorder.warn(
                f"the comma in {name} was read as a thousands separator, so 1,500 is 1500. "
                "If it is a decimal comma, begin the command with LC_ALL=C"
            )
    return values, kept_units


def captured(name: str, match: re.Match[str]) -> tuple[str, str | None]:
    """Return a match's value and its unit. Without a group of its own, a unit must be a known one."""
    text = match[value_group(name, match.re)].strip()
    if group := unit_group(name, match.re):
        return text, (match[group] or "").strip() or None
    parts = WITH_UNIT.fullmatch(text)
    if not parts or isinstance(number(parts[1]), str):
        return text, None
    digits, space, unit = parts.groups()
    is_unit = unit in units.UNITS and (space or unit not in NAMES_TOO)
    return (digits, unit) if is_unit else (text, None)


def unit_after(name: str, match: re.Match[str]) -> str | None:
    """Return the unit that follows a value, if the pattern would match with another in its place."""
    following = NEXT_WORD.match(match.string, match.end(value_group(name, match.re)))
    unit = following[1] if following else ""
    is_in_pattern = re.search(rf"(?<!\\){re.escape(unit)}", match.re.pattern.rpartition(")")[2])
    return unit if unit in units.UNITS and unit not in LABELS_TOO and not is_in_pattern else None


def number(text: str) -> int | float | str:
    digits = text.replace(",", "") if GROUPED.fullmatch(text) else text
    value = number_of(digits)
    return text if value is None else value
