"""Finding a command's metrics in its output, with patterns."""

import re
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model import units
from orchestrator.model.values import COLOURS
from orchestrator.subjects.command import decimals
from orchestrator.subjects.command.reading import NeedsChoice, NotPrinted

UNIT = "unit"  # the name of a pattern's group for it
WORD = r"[^\W\d_]+(?:/[a-z]+)?"
WITH_UNIT = re.compile(rf"([-+]?[\d.,]+(?:[eE][-+]?\d+)?)(\s*)({WORD})")
NEXT_WORD = re.compile(rf"[ \t]*({WORD})")
NAMES_TOO = ("B", "h")  # 7B is a model's name, and 7 B is a size
LABELS_TOO = ("min", "h")  # of the next value, as in "mean 4.2 min 3.9"
# What a pattern may have left of a number, as ([\d.]+) does of 1,500 and of 2e-05.
JOINT = f"[.,{decimals.SPACES[1:]}]"
HEAD = re.compile(rf"(?:(?<![^\s=:])-)?(?:(?<![\w.,])\d+(?:{JOINT}\d+)*(?:{JOINT}|[eE][-+]?)?)?\Z")
TAIL = re.compile(rf"(?:[,{decimals.SPACES[1:]}]\d+(?:{JOINT}\d+)*)?(?:[eE][-+]?\d+)?")
LONGEST_HEAD = 30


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
    stdout: str, stderr: str, patterns: Mapping[str, re.Pattern[str]], mark: str | None = None
) -> tuple[dict[str, list[Any]], dict[str, str]]:
    """Return each pattern's values, and the units of those that have one. `mark` is from --decimal."""
    found = {name: matches(name, wanted, stdout, stderr) for name, wanted in patterns.items()}
    texts = {name: [captured(name, match, mark) for match in own] for name, own in found.items()}
    every = [text for own in texts.values() for text, _ in own]
    beside = None
    if not mark and any(map(decimals.is_ambiguous, every)):
        beside = next(filter(decimals.needs_comma, every), None) or decimals.comma_in(f"{stdout}\n{stderr}")
    columns: dict[str, list[Any]] = {name: [] for name in patterns}
    kept_units: dict[str, str] = {}
    for name in patterns:
        for match, (text, own_unit) in zip(found[name], texts[name], strict=True):
            value, unit = decimals.number(name, text, mark, beside), own_unit or unit_after(name, match)
            if unit and not isinstance(value, str):
                # A unit outside the group stays as it is, unless another match or trial prints another.
                kept = kept_units.setdefault(name, units.unit_for(name, unit) if own_unit else unit)
                if not units.can_convert(unit, kept):
                    raise NotPrinted(f"{name} is in {kept} in one match, and in {unit} in another")
                value = units.convert(value, unit, kept)
            columns[name].append(value)
    return columns, kept_units


def matches(name: str, wanted: re.Pattern[str], *streams: str) -> list[re.Match[str]]:
    """Return the matches in the first stream that has any."""
    group = value_group(name, wanted)
    for stream in streams:
        if found := [match for match in wanted.finditer(stream) if match[group] is not None]:
            return found
    raise NotPrinted(f"nothing in the output matches the pattern of {name}, {wanted.pattern}")


def captured(name: str, match: re.Match[str], mark: str | None) -> tuple[str, str | None]:
    """Return a match's value and its unit. Without a group of its own, a unit must be a known one."""
    text = whole_number(name, match, mark).strip()
    if group := unit_group(name, match.re):
        return text, (match[group] or "").strip() or None
    parts = WITH_UNIT.fullmatch(text)
    if not parts or not is_number(parts[1], mark):
        return text, None
    digits, space, unit = parts.groups()
    is_unit = unit in units.UNITS and (space or unit not in NAMES_TOO)
    return (digits, unit) if is_unit else (text, None)


def is_number(text: str, mark: str | None) -> bool:
    return any(decimals.read_with(one, text) is not None for one in ([mark] if mark else decimals.SIGNS))


def whole_number(name: str, match: re.Match[str], mark: str | None) -> str:
    """Return what the group holds, with the rest of its number if the match begins or ends inside one."""
    output, (start, end) = match.string, match.span(value_group(name, match.re))
    text = output[start:end]
    head = HEAD.search(output, max(0, start - LONGEST_HEAD), start) if start == match.start() else None
    tail = TAIL.match(output, end) if end == match.end() else None
    whole = (head[0] if head else "") + text + (tail[0] if tail else "")
    if whole == text or not is_number(whole, mark):
        return text
    if not mark and whole.count(",") > text.count(","):  # it could also be a list
        raise NeedsChoice(
            f"the pattern of {name} takes only {text} of {whole}. If that is one number, add --decimal point "
            "or --decimal comma. If not, put the comma in the pattern"
        )
    return whole


def unit_after(name: str, match: re.Match[str]) -> str | None:
    """Return the unit that follows a value, if the pattern would match with another in its place."""
    following = NEXT_WORD.match(match.string, match.end(value_group(name, match.re)))
    unit = following[1] if following else ""
    is_in_pattern = re.search(rf"(?<!\\){re.escape(unit)}", match.re.pattern.rpartition(")")[2])
    return unit if unit in units.UNITS and unit not in LABELS_TOO and not is_in_pattern else None


def unit_in(wanted: re.Pattern[str]) -> str | None:
    """Return the unit that a pattern itself has after its last group."""
    following = re.match(rf"(?:\\s|[ *+?])*({WORD})", wanted.pattern.rpartition(")")[2])
    return (
        following[1] if following and following[1] in units.UNITS and following[1] not in LABELS_TOO else None
    )
