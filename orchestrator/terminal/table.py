"""Tables that fit the terminal."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.segment import Segment, Segments
from rich.style import Style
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
        """The least that it needs: its title can break at each underscore and space."""
        return max(*map(len, self.cells), *map(len, self.title.replace("_", " ").split(" ")))

    @property
    def broken_title(self) -> str:
        """Its title in as few lines as that width allows."""
        if len(self.title) <= self.width:
            return self.title
        return textwrap.fill(self.title.replace("_", " "), self.width, break_on_hyphens=False)


def total_width(columns: Sequence[Column]) -> int:
    return sum(column.width + 2 for column in columns) - 2


def piped_room() -> int:
    """Return the width that a table aims for in a pipe."""
    columns = os.environ.get("COLUMNS", "")
    return int(columns) if columns.isdecimal() else USUAL_WIDTH


def print_table(out: Console, columns: Sequence[Column], longest: int | None = LONGEST_CELL) -> list[str]:
    """Print the columns that are not empty, and return the titles of those that did not fit.

    Without a `longest` cell, no cell is cut and no title is broken.
    """
    shown = [
        replace(
            column, title=one_line(column.title), cells=[one_line(c, longest or len(c)) for c in column.cells]
        )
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

    has_room_for_titles = not longest or sum(max(len(c.title), c.width) + 2 for c in shown) <= room
    headings = [c.title if has_room_for_titles else c.broken_title for c in shown]
    widths = [
        max(map(cell_len, [*text.split("\n"), *c.cells])) for text, c in zip(headings, shown, strict=True)
    ]
    if shown and sum(widths) + 2 * (len(widths) - 1) <= out.width:
        rule = "-" if out.options.ascii_only else "─"
        out.print(Segments(unwrapped(shown, headings, widths, rule)), crop=False)
    else:
        out.print(wrapping(shown, headings, out.width))
    return left_out[::-1]


def unwrapped(
    columns: Sequence[Column], headings: Sequence[str], widths: Sequence[int], rule: str
) -> Iterator[Segment]:
    """Lay out a table that fits. rich's own would take a second for every 2,000 rows."""
    pads = [str.rjust if column.is_numeric else str.ljust for column in columns]

    def line(cells: Sequence[str], style: str | None = None) -> Iterator[Segment]:
        for index, (text, pad, width) in enumerate(zip(cells, pads, widths, strict=True)):
            name = style or STYLES.get(text)
            padded = "  " * bool(index) + pad(text, width + len(text) - cell_len(text))
            yield Segment(padded, Style.parse(name) if name else None)
        yield Segment.line()

    upwards = zip_longest(*(reversed(text.split("\n")) for text in headings), fillvalue="")
    for words in reversed(list(upwards)):
        yield from line(words, "bold")
    yield Segment(rule * (sum(widths) + 2 * (len(widths) - 1)) + "\n")
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield from line(cells)


def wrapping(columns: Sequence[Column], headings: Sequence[str], width: int) -> Table:
    """Return a table whose axes wrap, and if need be its other cells too."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    is_tight = total_width([column for column in columns if not column.is_axis]) + 12 > width
    for column, heading in zip(columns, headings, strict=True):
        justify: JustifyMethod = "right" if column.is_numeric else "left"
        can_wrap = column.is_axis or is_tight
        table.add_column(Text(heading), justify=justify, overflow="fold", no_wrap=not can_wrap)
    for cells in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*(Text(text, STYLES.get(text, "")) for text in cells))
    return table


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
