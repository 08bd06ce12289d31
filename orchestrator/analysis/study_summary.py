"""The text from a sweep's `summary=`, as paragraphs and the Markdown tables among them."""

import re
from dataclasses import dataclass
from functools import cached_property

ROW = r"\|.*\|[ \t]*"
# A line right above a table is its title.
TABLE = re.compile(rf"^(?:([^|\n].*)\n)?({ROW})\n\|[-:| ]*-[-:| ]*\|[ \t]*((?:\n{ROW})*)$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    text: str  # a paragraph, or a table's title
    header: tuple[str, ...] = ()  # only a table has one
    rows: tuple[tuple[str, ...], ...] = ()

    @property
    def is_aligned(self) -> bool:
        """Whether the text is laid out with spaces, and so needs letters of one width."""
        return bool(re.search(r"^ |  |\t", self.text, re.MULTILINE))

    @cached_property
    def numeric(self) -> list[int]:
        """The columns whose cells all begin as numbers."""
        columns = enumerate(zip(*self.rows, strict=True))
        return [index for index, texts in columns if all(text[:1] in "-0123456789" for text in texts)]


def blocks(summary: str) -> list[Block]:
    found, position = [], 0
    for match in TABLE.finditer(summary):
        header, rows = cells(match[2]), [cells(line) for line in match[3].split("\n")[1:]]
        if all(len(row) == len(header) for row in rows):  # otherwise it stays text, and loses no cell
            found += [Block(summary[position : match.start()].strip("\n"))]
            found += [Block((match[1] or "").removesuffix(":"), header, tuple(rows))]
            position = match.end()
    found.append(Block(summary[position:].strip("\n")))
    return [block for block in found if block.text or block.header]


def cells(line: str) -> tuple[str, ...]:
    return tuple(cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip()[1:-1]))
