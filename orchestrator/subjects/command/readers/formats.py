"""From the text of JSON, JSON Lines or CSV to rows."""

import json
import re
from collections import Counter

from orchestrator.errors import BadInput
from orchestrator.files import Line, read_table
from orchestrator.measure.recorder import recorder
from orchestrator.subjects.command import printed_json
from orchestrator.subjects.command.readers.parts import Cell, Row, Unreadable

DELIMITERS = "\t;,"  # the comma is last, since it may be a decimal one
TOOL_COLUMNS = ("avg_ts", "error_occurred")  # in the headers of llama-bench and Google Benchmark
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
JSON_START = re.compile(r"""^[ \t]*(\{\s*("|\Z)|\[\s*(\{|\Z))""", re.MULTILINE)


def parse(text: str, key: tuple[str, ...] = ()) -> list[Row]:
    """Return the objects of JSON or the rows of CSV. Other lines around them, such as a log, are ignored."""
    if not text.strip():
        raise Unreadable("it is empty")
    passages = list(printed_json.passages(text))
    refuse_broken_json(text, passages)
    rows = [row for passage in passages for row in passage.rows] or table(text, key)
    if not rows:
        raise Unreadable("it holds no rows of JSON or CSV")
    return rows


def refuse_broken_json(text: str, passages: list[printed_json.Passage]) -> None:
    """A document that is cut off or damaged must not pass for the pieces of it that can be read."""
    starts = [0, *(passage.end for passage in passages)]
    ends = [*(passage.start for passage in passages), len(text)]
    for start, end in zip(starts, ends, strict=True):
        opening = JSON_START.search(text, start)
        if not opening or opening.start() >= end:
            continue
        try:
            _, position = printed_json.DECODER.raw_decode(text, opening.start(1))
            raise json.JSONDecodeError("Extra data", text, position)
        except json.JSONDecodeError as error:
            raise Unreadable(f"its JSON is damaged or cut off: {error}") from None
        except (ValueError, RecursionError):
            raise Unreadable("its JSON nests too deeply, or has too long a number") from None


def table(text: str, key: tuple[str, ...]) -> list[Row]:
    """Read CSV. Its header names the key or a known tool's column, or else it stands above numbers."""
    known = {*key, *TOOL_COLUMNS}

    def names_known(line: Line, _: list[str]) -> bool:
        return len(line.fields) > 1 and not known.isdisjoint(map(str.strip, line.fields))

    try:
        lines = read_table(text, DELIMITERS, names_known) or read_table(text, DELIMITERS, is_above_numbers)
    except BadInput as error:
        raise Unreadable(str(error)) from None
    if not lines:
        return []
    (_, header), *body = [(number, [field.strip() for field in fields]) for number, fields in lines]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise Unreadable(f"its header names {twice[0]!r} twice")
    # Google Benchmark's rows of errors lack the counters' fields.
    fewest = header.index("error_occurred") + 1 if "error_occurred" in header else len(header)
    rows = []
    for number, fields in body:
        if len(fields) == 1 < len(header) or "error_occurred" in header[len(fields) :]:
            recorder.warn("lines of text among or after the rows of the results were left out")
        elif not fewest <= len(fields) <= len(header):
            raise Unreadable(f"line {number} has {len(fields)} fields, and the header has {len(header)}")
        elif fields != header:
            rows.append({name: Cell(field) for name, field in zip(header, fields, strict=False) if name})
    return rows


def is_above_numbers(line: Line, below: list[str]) -> bool:
    """Return whether a line has only names, and the next has as many fields, with a number among them."""
    names = line.fields
    if len(names) == 1 and not re.fullmatch(r"\w[\w./]*", names[0]):  # any text is one column
        return False
    has_numbers = [any(NUMBER.fullmatch(field.strip()) for field in fields) for fields in (names, below)]
    return len(names) == len(below) and has_numbers == [False, True]
