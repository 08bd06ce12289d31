"""Messages name options as flags. For a caller in Python, they name its arguments instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from orchestrator.errors import BadInput, SweepStopped
from orchestrator.plan.options import FIELDS, flag

NAMES = {flag(name): name for name in FIELDS} | {f"--{name}": name for name in ("ignore", "units", "labels")}
SWITCHES = {name for name, field in FIELDS.items() if field.default is False}
QUOTED = r"(?<!\w)'[^']*'|`[^`]*`"  # the user's own text, or a command to type
# A word after a flag is its value if it is no plain word, or if a colon follows.
VALUE = r"[^\s:]+(?=: )|(?![a-z]+\b(?![.\d]\S)|--)[^\s,;()]*[^\s,;().]|auto"
UNQUOTED = r"|[-+.\de]+|[A-Z]+|['\"\[({].*"  # a number, a placeholder, or Python's own spelling
MENTION = re.compile(rf"{QUOTED}|(?<![\w-])(?P<flag>--[a-z-]+)(?![\w=])(?: (?P<value>{VALUE}))?")
is_in_python = ContextVar("is_in_python", default=False)


def with_arguments(text: str) -> str:
    """Return "repeats=0" for "--repeats 0", and "quick=True" for "--quick"."""

    def argument(match: re.Match[str]) -> str:
        if not (name := NAMES.get(match["flag"])):
            return match[0]
        if name in SWITCHES:
            return f"{name}=True{match[0].removeprefix(match['flag'])}"
        value = match["value"] or ""
        return f"{name}={value if re.fullmatch(UNQUOTED, value) else repr(value)}"

    return MENTION.sub(argument, text)


def for_caller(text: str) -> str:
    """Return a message in the words of whoever has started the sweep."""
    return with_arguments(text) if is_in_python.get() else text


@contextmanager
def called_from_python() -> Iterator[None]:
    """Word the block's errors and notices for Python. It is also a decorator."""
    before = is_in_python.set(True)
    try:
        yield
    except (BadInput, SweepStopped) as error:
        error.args = (with_arguments(str(error)).replace("the same command", "the same call"),)
        raise
    finally:
        is_in_python.reset(before)
