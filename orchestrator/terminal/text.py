"""Consoles, and values as text that is safe to print."""

import os
import re
import shutil
import sys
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
    """Unwrapped, so that paths and commands can be copied."""
    to.print(clean(text), style=style, soft_wrap=True)
