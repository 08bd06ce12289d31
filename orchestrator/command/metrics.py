"""Finding a command's metrics in its output."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.trial.outcome import COLOURS

GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class NotPrinted(Exception):
    """The command ended well, but without a metric that was asked for."""


def pattern(name: str, text: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise BadInput(f"the pattern of {name!r} is no regular expression: {error}") from None
    if compiled.groups != 1 and name not in compiled.groupindex:
        raise BadInput(rf"the pattern of {name!r} needs one group around the value, as in 'took (\S+) ms'")
    return compiled


def plain(output: bytes) -> str:
    """Without colours, and with each redraw of a progress bar as a line."""
    return COLOURS.sub("", output.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")


def read(stdout: str, stderr: str, patterns: Mapping[str, re.Pattern[str]]) -> dict[str, Any]:
    found = last_json_object(stdout)
    for name, wanted in patterns.items():
        matches = list(wanted.finditer(stdout)) or list(wanted.finditer(stderr))
        if not matches or (text := matches[-1][wanted.groupindex.get(name, 1)]) is None:
            raise NotPrinted(f"nothing in the output matches the pattern of {name}, {wanted.pattern}")
        found[name] = number(text.strip())
        if AMBIGUOUS.fullmatch(text.strip()):
            recorder.warn(
                f"the comma in {name} was read as a thousands separator, so 1,500 is 1500. "
                "If it is a decimal comma, begin the command with LC_ALL=C"
            )
    return found


def last_json_object(output: str) -> dict[str, Any]:
    for line in reversed(output.split("\n")):
        if line.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                return dict(json.loads(line))
    return {}


def number(text: str) -> int | float | str:
    digits = text.replace(",", "") if GROUPED.fullmatch(text) else text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(digits)
    return text
