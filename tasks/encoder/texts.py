"""Reading the user's texts from a text, CSV or JSONL file. Where a file is ambiguous, it says so."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

_USUAL_COLUMNS = ("text", "sentence", "content", "document", "prompt", "review", "query", "question")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 10  # rows, since exports put titles and notes above it
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_texts(path: str, column: str | None) -> tuple[str, ...]:
    """The file's texts in order, without the blank ones. The suffix decides the format."""
    try:
        status = Path(path).stat()
        return _read(Path(path), column, (status.st_mtime_ns, status.st_size))
    except OSError as error:
        raise ValueError(f"cannot read texts from {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


@lru_cache(maxsize=4)  # every config of a grid asks
def _read(path: Path, column: str | None, version: object) -> tuple[str, ...]:
    content, suffix = _decode(path.read_bytes()), path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        texts = _table(content, column, "\t" + _DELIMITERS if suffix == ".tsv" else _DELIMITERS)
    elif suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"[^"]*"\s*:', content):
        texts = [_field(record, column, line) for line, record in _records(content)]
    elif column:
        raise ValueError("text_column needs a file whose name ends in .csv, .tsv or .jsonl")
    else:
        texts = content.split("\n")
    if found := tuple(filter(None, map(str.strip, texts))):
        return found
    raise ValueError("it holds no text")


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        content = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 (byte {error.object[error.start]:#x}); save it as UTF-8") from None
    if "\0" in content:
        raise ValueError("it is not UTF-8 text; save it as text, CSV or JSONL in UTF-8")
    return content.rstrip("\x1a")  # DOS's end-of-file mark


def _matches(names: Sequence[str], column: str | None) -> list[int]:
    """The positions of the names that could be the text's. "text" beats the other usual names."""
    plain = [name.strip().casefold() for name in names]
    for wanted in ([column.strip().casefold()],) if column else (["text"], _USUAL_COLUMNS):
        if found := [index for index, name in enumerate(plain) if name in wanted]:
            return found
    return []


def _cannot_choose(names: Sequence[str], column: str | None) -> str:
    listed = ", ".join(repr(name[:30]) for name in names[:12])
    problem = f"there is no single {column!r}" if column else "cannot tell which holds the text"
    return f"{problem} among {listed}; name one with text_column="


def _table(content: str, column: str | None, delimiters: str) -> list[str]:
    csv.field_size_limit(2**31 - 1)
    openings = [
        (delimiter, line, row)
        for delimiter in delimiters
        for line, row in islice(_rows(content, delimiter, strict=False), _HEADER_WITHIN)
    ]
    if not openings:
        return []
    candidates = [opening for opening in openings if _matches(opening[2], column)]
    if not candidates:
        widest = max((row for _, line, row in openings if line == openings[0][1]), key=len)
        raise ValueError(f"in the header row, {_cannot_choose(widest, column)}")
    delimiter, header_line, header = min(candidates, key=lambda opening: (opening[1], -len(opening[2])))
    position, *others = _matches(header, column)
    if others:
        raise ValueError(f"on line {header_line}, {_cannot_choose(header, column)}")
    body = ((line, row) for line, row in _rows(content, delimiter) if line > header_line and row != header)
    return [_cell(row, header, position, line) for line, row in body]


def _rows(content: str, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a stray quote ({error}); quote the whole field, and double the quotes in it"
        ) from None


def _cell(row: list[str], header: list[str], position: int, line: int) -> str:
    if any(cell.strip() for cell in row[len(header) :]):
        raise ValueError(
            f"line {line} has more fields than the header; quote a text that holds the delimiter"
        )
    if len(row) < len([name for name in header if name.strip()]) and position >= len(row) - 1:
        raise ValueError(f"line {line} has fewer fields than the header")
    return row[position] if position < len(row) else ""


def _records(content: str) -> Iterator[tuple[int, Any]]:
    """JSON values with the lines that they start on. An array stands for its items."""
    decode, start, line, counted = json.JSONDecoder().raw_decode, re.compile(r"\S"), 1, 0
    end = 0
    while found := start.search(content, end):
        line, counted = line + content.count("\n", counted, found.start()), found.start()
        try:
            value, end = decode(content, counted)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
        yield from ((line, item) for item in (value if isinstance(value, list) else [value]))


def _field(record: Any, column: str | None, line: int) -> str:
    if isinstance(record, dict):
        names = list(record)
        found = _matches(names, column)
        if len(found) != 1:
            raise ValueError(f"on line {line}, {_cannot_choose(names, column)}")
        record = record[names[found[0]]]
    if not isinstance(record, str | None):
        raise ValueError(f"on line {line}, the text is not a string but {json.dumps(record)[:60]}")
    return (record or "").encode(errors="replace").decode()  # tokenizers refuse half a surrogate pair
