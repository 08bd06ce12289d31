"""Consoles, and values as text that is safe to print."""

import os
import re
import shutil
import sys
import textwrap
from typing import Literal

from rich.console import Console

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
PIPED_WIDTH = 1000  # a pipe has no edge to wrap at


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")
    # Rich alone would keep bold and dim under NO_COLOR.
    styles: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, color_system=styles)
    if not made.is_terminal and not made.is_jupyter:
        made.width = shutil.get_terminal_size((PIPED_WIDTH, 24)).columns if stream.isatty() else PIPED_WIDTH
    return made


def clean(text: object) -> str:
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def one_line(text: object, limit: int = 200) -> str:
    line = " ".join(clean(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def say(to: Console, text: str, style: str | None = None) -> None:
    """Print a line unwrapped, so that paths and commands can be copied."""
    to.print(clean(text), style=style, soft_wrap=True)


def say_wrapped(to: Console, text: str, style: str | None = None, indent: int = 0) -> None:
    """Print prose, broken between words at the terminal's edge."""
    first, later = " " * indent, " " * (indent + 2 if indent else 0)
    for paragraph in clean(text).split("\n"):
        lines = textwrap.fill(
            paragraph, to.width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )
        to.print(lines, style=style, soft_wrap=True)


def write_for_a_program(text: str) -> None:
    """Write to standard output in UTF-8: what goes to a file must not depend on the locale."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(text)
