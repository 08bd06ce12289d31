"""Reading the files that users write: bytes as text, and CSV as rows of text.

No encoding or dialect is guessed from statistics, since a wrong guess loses rows and letters without a word.
"""

import csv
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import BadInput

__all__ = ["Line", "decode", "read_table", "read_text"]


class Line(NamedTuple):
    """A row of a table, and the line of the file that it starts on."""

    number: int
    fields: list[str]


def decode(data: bytes) -> str:
    """Return UTF-8, UTF-16 or UTF-32 as text, with "\\n" at the ends of its lines."""
    try:
        return (
            io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read().rstrip("\x1a")
        )  # DOS's end
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} is not UTF-8 text; save it as UTF-8") from None


def read_text(file: Path, limit_mib: int) -> str:
    """Return a file's text. Raise `BadInput` if it cannot be read, or is larger than the limit."""
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            is_too_large = os.fstat(stream.fileno()).st_size > limit_mib << 20
            data = b"" if is_too_large else stream.read((limit_mib << 20) + 1)  # a pipe has no size
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(getattr(error, "strerror", None) or f"it is no whole gzip file: {error}") from None
    if is_too_large or len(data) > limit_mib << 20:
        raise BadInput(f"it is larger than the limit of {limit_mib:,} MiB")
    return decode(data)


def local_path(text: str | os.PathLike[str]) -> Path:
    """Return a path that the user gave. Refuse a URL, which would become a folder called `s3:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(text)):
        raise BadInput(f"{text} is a URL, and raysweep reads and writes only folders. Give a mounted folder")
    return Path(text).expanduser().absolute()


def read_table(text: str, delimiters: str, is_header: Callable[[Line, list[str]], bool]) -> list[Line]:
    """Return a table's header and then its rows, but not the blank ones. Without a header, return nothing.

    The header is the first line that `is_header` accepts, given the next line's fields too. The delimiter is
    the one that splits it into most fields. The caller checks that the rows have as many.
    """
    csv.field_size_limit(2**31 - 1)
    text = re.sub(r"\r\n?", "\n", text)
    headers = {}
    for delimiter in delimiters:
        for line, below in pairwise(chain(_split(text, delimiter), [Line(0, [])])):
            if is_header(line, below.fields):
                headers[delimiter] = line
                break
    if not headers:
        return []
    delimiter, header = min(headers.items(), key=lambda item: (item[1].number, -len(item[1].fields)))
    above = header.number - 1
    body = "\n" * above + text.split("\n", above)[-1]  # the lines keep their numbers
    return _rows(body, delimiter, len(header.fields))


def _rows(body: str, delimiter: str, width: int) -> list[Line]:
    """Many TSV files quote nothing. Read as quoted, a text that starts with a quote would swallow rows."""
    may_be_unquoted = delimiter == "\t" and not body.lstrip("\n").startswith('"')
    unquoted = list(_split(body, delimiter, quoting=csv.QUOTE_NONE))
    quoted_field = rf'(?<![^{delimiter}\n]) *"[^"]*(?:""[^"]*)*"(?![^{delimiter}\n])'
    has_bare_quote = '"' in re.sub(quoted_field, "", body)  # a program that quotes fields leaves none
    if may_be_unquoted and has_bare_quote:
        return unquoted
    rows = list(_split(body, delimiter, strict=True))
    joined = [row.number for row in rows if "\n" in "".join(row.fields)]
    if joined and all(len(line.fields) == width for line in unquoted):  # each line is also a whole row
        if may_be_unquoted and width > 1:
            return unquoted
        columns = zip(*(line.fields for line in unquoted[1:]), strict=True)
        has_numbers = any(re.fullmatch(r"[-\d. ]+", "".join(column)) for column in columns)
        if may_be_unquoted or has_bare_quote or has_numbers:
            raise BadInput(
                f"line {joined[0]} begins either one quoted text or several rows; save it as JSONL"
            )
    return rows


def _split(text: str, delimiter: str, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **dialect)
    number = 1
    try:
        for fields in reader:
            if "".join(fields).strip():
                yield Line(number, fields)
            number = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(
            f"line {number} has a stray quote ({error}); quote the whole field, and double the quotes in it"
        ) from None
