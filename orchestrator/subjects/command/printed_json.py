"""Finding the JSON in a program's output, among whatever else it prints."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.measure.recorder import recorder
from orchestrator.subjects.command.reading import Reading, is_numeric
from orchestrator.trial import outcome

OPENING = r"""(?=\{\s*["}]|\[\s*\{)"""  # of an object, or of an array of them
AT_LINE_START = re.compile(rf"^[ \t]*{OPENING}", re.MULTILINE)
ANOTHER = re.compile(rf"[ \t]*{OPENING}")
LINE_END = re.compile(r"[ \t\r]*$", re.MULTILINE)
DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class Passage:
    """Whole lines that hold only JSON: one document, or several side by side."""

    start: int
    end: int
    documents: list[Any]
    is_one_line: bool

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The objects, with an array's in its place."""
        found = []
        for document in self.documents:
            items = document if isinstance(document, list) else [document]
            found += [item for item in items if isinstance(item, dict)]
        return found


def passages(text: str) -> Iterator[Passage]:
    """Yield the JSON in a text. A line inside a document is never taken for one of its own."""
    position = 0
    while opening := AT_LINE_START.search(text, position):
        documents, end = side_by_side(text, opening.start())
        line_end = LINE_END.match(text, end)
        if documents and line_end:
            is_one_line = text.find("\n", opening.start(), end) < 0
            yield Passage(opening.start(), line_end.end(), documents, is_one_line)
        position = max(end, opening.end() + 1)


def side_by_side(text: str, position: int) -> tuple[list[Any], int]:
    """Return the documents that follow one another from here on, and where the last one ends."""
    documents = []
    while opening := ANOTHER.match(text, position):
        try:
            document, position = decode(text, opening.end())
        except (ValueError, RecursionError):
            break
        documents.append(document)
    return documents, position


def decode(text: str, start: int) -> tuple[Any, int]:
    """Try the line alone first: an error in the whole text takes time in proportion to all before it."""
    line_end = text.find("\n", start)
    line = text[start : line_end if line_end >= 0 else None]
    try:
        document, length = DECODER.raw_decode(line)
    except json.JSONDecodeError as error:
        if error.pos < len(line):
            raise
        return DECODER.raw_decode(text, start)
    return document, start + length


def columns(output: str, reading: Reading) -> dict[str, list[Any]]:
    """Return each field's values in all rows. Text that only earlier lines have is taken for a log."""
    found = list(passages(output))
    lines = [i for i, one in enumerate(found) if one.is_one_line and isinstance(one.documents[0], dict)]
    last = lines[-1] if lines else 0
    every: dict[str, list[Any]] = defaultdict(list)
    for index, passage in enumerate(found):
        for name, value in (field for row in passage.rows for field in fields(row)):
            if isinstance(value, list) and value and all(map(is_numeric, value)):
                if reading.asks_for(name):
                    every[name] += value
                else:
                    recorder.add(name, None, *map(float, value))
            elif value is not None and (index >= last or is_numeric(value) or reading.asks_for(name)):
                every[name].append(outcome.scalar(value))
                if has_rows(value):
                    recorder.warn(f"the rows of JSON under {name!r} are no metrics. --results reads them")
            elif index >= last:
                every.setdefault(name, [])
    return {outcome.text(name): values or [None] for name, values in every.items()}


def fields(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a row's fields, with dotted names for nested ones."""
    for name, value in row.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def has_rows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
