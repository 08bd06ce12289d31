"""Numbers as programs print them: with a decimal point or a decimal comma, and with groups of digits."""

import re

from orchestrator.model.values import number_of
from orchestrator.subjects.command.reading import NeedsChoice

SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
SIGNS = {"point": (".", ","), "comma": (",", ".")}  # before the fraction, and between groups
FORMS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?)(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{between}{SPACES}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{before}](?P<fraction>\d+))?(?P<power>[eE][-+]?\d+)?"
    )
    for mark, (before, between) in SIGNS.items()
}
ADDRESS = re.compile(r"([12]?\d?\d\.){3}[12]?\d?\d")
# In free text, a comma between digits is often part of a list, as in (2,3) or gpus=0,1.
BEFORE_A_UNIT = r"(?<![\w.,])\d[\d.]*,\d+(?= ?(?:%|[nuµμm]?s(?:ec)?\b|[kKMGT]i?B\b|\w+/s\b))"
ON_ITS_OWN = r"(?<![^\s=:;|])-?(?!\d,\d(?!\d))\d[\d.]*[.,]\d+(?=[.,]?(?:[\s;|]|$))"
IN_TEXT = re.compile(f"{BEFORE_A_UNIT}|{ON_ITS_OWN}")


def read_with(mark: str, text: str) -> int | float | None:
    """Return the number that a text spells with this decimal mark, or None."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not (parts := FORMS[mark].fullmatch(text)):
        return number_of(text) if mark == "point" or "." not in text else None
    fraction = f".{parts['fraction']}" if parts["fraction"] else ""
    return number_of(parts["sign"] + re.sub(r"\D", "", parts["whole"]) + fraction + (parts["power"] or ""))


def needs_comma(text: str) -> bool:
    """Return whether a text is a number only where the decimal mark is a comma, as 0,95 and 1.234.567 are."""
    is_number = read_with("point", text) is None and read_with("comma", text) is not None
    return is_number and not ADDRESS.fullmatch(text)


def comma_in(output: str) -> str | None:
    """Return a number in free text that shows its decimal mark to be a comma."""
    return next(filter(needs_comma, (match[0] for match in IN_TEXT.finditer(output))), None)


def is_ambiguous(text: str) -> bool:
    as_point, as_comma = read_with("point", text), read_with("comma", text)
    return as_point is not None and as_comma is not None and repr(as_point) != repr(as_comma)


def number(name: str, text: str, mark: str | None, beside: str | None) -> int | float | str:
    """Return a metric's number, or its text if it is none.

    `mark` is the user's choice. `beside` is a number of the same output that `needs_comma`.
    """
    if not mark and is_ambiguous(text) and ("," in text or beside):
        where = "" if "," in text else f" beside {beside}"
        raise NeedsChoice(
            f"{name} is {text}, which{where} may mean {read_with('point', text)} or "
            f"{read_with('comma', text)}. Say which with --decimal point or --decimal comma"
        )
    value = read_with(mark or ("comma" if needs_comma(text) else "point"), text)
    return text if value is None else value
