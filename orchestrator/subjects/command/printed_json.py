"""Finding the JSON in a program's output, among whatever else it prints."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.measure.recorder import recorder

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


def metrics(output: str) -> dict[str, Any]:
    """Return the keys of the last line of JSON and of the documents after it. Warn of rows left out."""
    found = list(passages(output))
    lines = [i for i, one in enumerate(found) if one.is_one_line and isinstance(one.documents[0], dict)]
    merged: dict[str, Any] = {}
    for passage in found[lines[-1] if lines else 0 :]:
        for row in passage.rows:
            merged |= row
    rows = [row for passage in found for row in passage.rows]
    if has_shared_key(rows):
        recorder.warn("the output has several rows of JSON, and all but the last were dropped. See --results")
    for name, value in merged.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            recorder.warn(f"the rows of JSON under {name!r} were dropped. See --results")
    return merged


def has_shared_key(rows: list[dict[str, Any]]) -> bool:
    return sum(map(len, rows)) > len({key for row in rows for key in row})
