"""Tables that fit the terminal."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.model.status import Status
from orchestrator.stats.verdict import Verdict
from orchestrator.terminal.text import PIPED_WIDTH, one_line

LONGEST_CELL = 60
USUAL_WIDTH = 110  # a pipe has no edge, but its reader may be a log viewer
STYLES: dict[str, str] = {Verdict.FASTER: "green", Verdict.SLOWER: "red", Verdict.UNCLEAR: "yellow"}
STYLES |= {Status.OOM: "yellow"} | {status: "red" for status in Status if status.is_broken}


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    is_axis: bool = False
    is_spare: bool = False  # it is left out if the table is too wide
    is_dull: bool = False  # it says nothing that the rest does not, so it goes first, and without a word

    @property
    def is_numeric(self) -> bool:
        return all(text[0] in "-0123456789" for text in self.cells if text)

    @property
    def width(self) -> int:
        """The least that it needs: its title can break at each underscore."""
        return max(*map(len, self.cells), *map(len, self.title.split("_")))


def total_width(columns: Sequence[Column]) -> int:
    return sum(column.width + 2 for column in columns) - 2


def piped_room() -> int:
    """Return the width that a table aims for in a pipe."""
    columns = os.environ.get("COLUMNS", "")
    return int(columns) if columns.isdecimal() else USUAL_WIDTH


def print_table(out: Console, columns: Sequence[Column]) -> list[str]:
    """Print the columns that are not empty, and return the titles of those that did not fit."""
    shown = [
        replace(column, title=one_line(column.title), cells=[one_line(c, LONGEST_CELL) for c in column.cells])
        for column in columns
        if any(column.cells)
    ]
    room = piped_room() if out.width == PIPED_WIDTH else out.width
    if total_width(shown) > room:
        shown = [column for column in shown if not column.is_dull]
    left_out = []
    for column in reversed(shown[:]):
        if column.is_spare and total_width(shown) > room:
            shown.remove(column)
            left_out.append(column.title)
    if total_width(shown) > out.width:
        shown = with_axes_joined(shown)

    has_room_for_titles = sum(max(len(c.title), c.width) + 2 for c in shown) <= room
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in shown:
        fits = has_room_for_titles or len(column.title) <= column.width
        heading = Text(column.title if fits else column.title.replace("_", "\n"))
        justify = "right" if column.is_numeric else "left"
        can_wrap = column.is_axis or total_width([c for c in shown if not c.is_axis]) + 12 > out.width
        table.add_column(heading, justify=justify, overflow="fold", no_wrap=not can_wrap)  # type: ignore[arg-type]
    for cells in zip(*(column.cells for column in shown), strict=True):
        table.add_row(*(Text(text, STYLES.get(text, "")) for text in cells))
    out.print(table)
    return left_out[::-1]


def with_axes_joined(columns: list[Column]) -> list[Column]:
    """Put all axes in one column, which can wrap between them."""
    axes = [column for column in columns if column.is_axis]
    if len(axes) < 2:
        return columns
    cells = []
    for values in zip(*(axis.cells for axis in axes), strict=True):
        cells.append(
            " ".join(f"{axis.title}={text}" for axis, text in zip(axes, values, strict=True) if text)
        )
    return [Column("config", cells, is_axis=True), *(column for column in columns if not column.is_axis)]
