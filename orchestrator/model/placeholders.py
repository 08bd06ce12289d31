"""`{axis}` in a command, a build, a load, a requirement or a reset.

`{{name}}` is the text `{name}`. `${name}`, and other braces such as JSON's, stay as they are. `{a.b}` is a
placeholder only if there is such an axis, since code may hold that text.
"""

import re
import shlex
from collections.abc import Container, Mapping
from typing import Any

from orchestrator.errors import BadInput

FOLDER, PORT, SEED = "trial__dir", "trial__port", "trial__seed"  # the trial fills these, and not the grid
NAME = r"[A-Za-z_]\w*(?:\.\w+)*"
PLACEHOLDER = re.compile(rf"\{{\{{(?P<escaped>{NAME})\}}\}}|(?<!\$)\{{(?P<name>{NAME})\}}")
# In a command, `{axis...}` and `{axis?--flag}` stand for any number of arguments.
SEVERAL = re.compile(rf"\{{(?P<name>{NAME})(?:\.\.\.|\?(?P<switched>[^{{}}]+))\}}")
ON, OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "0")


def names(text: str, axes: Container[str] = ()) -> list[str]:
    """Return the placeholders in a text, each once."""
    found = filter(None, (match["name"] for match in PLACEHOLDER.finditer(text)))
    return list(dict.fromkeys(name for name in found if "." not in name or name in axes))


def alone(text: str) -> str | None:
    """Return the placeholder that is the whole of a text, if it is one."""
    match = PLACEHOLDER.fullmatch(text)
    return match["name"] if match else None


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Return the text with these values in it. None is the empty text."""

    def replacement(match: re.Match[str]) -> str:
        name = match["escaped"] or match["name"]
        if "." in name and name not in values:
            return match[0]
        return f"{{{name}}}" if match["escaped"] else "" if values[name] is None else str(values[name])

    return PLACEHOLDER.sub(replacement, text)


def several(axis: str, switched: str | None, value: Any) -> list[str]:
    """Return what `{axis...}` or `{axis?--flag}` stands for. Quotes group words, and nothing is expanded."""
    text = str(value)
    if value is None or (switched and text.lower() in OFF):
        return []
    if switched and text.lower() not in ON:
        raise BadInput(f"{axis} switches {switched}, so it is on or off, not {text!r}")
    try:
        return shlex.split(switched or text)
    except ValueError as error:
        raise BadInput(f"cannot split {switched or text!r} into arguments: {error}") from None
