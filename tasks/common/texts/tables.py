"""Texts from a CSV or TSV file.

Such files come in two dialects. Spreadsheets and CSV libraries put quotes around a field that holds a
delimiter, a line break or a quote. Scripts that join fields with tabs, and many data sets, quote nothing,
so a quote is a character of the text. Read in the wrong dialect, a text that starts with a quote swallows
the rows after it. So a file is read in both, and `_choose_dialect` compares the results.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from tasks.common.texts.records import Column, Record, plain_name

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 10  # rows, since exports put titles and notes above it


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    row: Row
    delimiter: str
    text_at: int  # the position of the text's column


def read_table(content: str, column: Column, usual_delimiter: str) -> list[Record]:
    csv.field_size_limit(2**31 - 1)
    header = _find_header(content, column, usual_delimiter)
    if header is None:
        return []
    # The lines down to the header become empty, so that the others keep their numbers.
    skipped = header.row.last_line
    lines = content.split("\n")
    body = "\n" * skipped + "\n".join(lines[skipped:])
    if lines[header.row.line - 1].startswith('"'):  # a quoted header settles the dialect
        rows = _checked_rows(body, header, strict=True)
    else:
        rows = _choose_dialect(body, header)
    names = [plain_name(name) for name in header.row.cells]
    records = []
    for row in rows:
        text = row.cells[header.text_at] if header.text_at < len(row.cells) else ""
        records.append(Record(text, row.line, dict(zip(names, row.cells, strict=False))))
    return records


def _find_header(content: str, column: Column, usual_delimiter: str) -> Header | None:
    """Return the first row that names the text's column, split by the delimiter that gives most cells."""
    first_rows = []
    for delimiter in dict.fromkeys(usual_delimiter + _DELIMITERS):
        rows = islice(_rows(content, delimiter), _HEADER_WITHIN)
        first_rows += [(row, delimiter) for row in rows]
    if not first_rows:
        return None
    first_rows.sort(key=lambda pair: (pair[0].line, -len(pair[0].cells)))
    for row, delimiter in first_rows:
        positions = column.matches(row.cells)
        if len(positions) > 1:
            raise column.cannot_choose(row.cells, f"on line {row.line}")
        if positions:
            return Header(row, delimiter, positions[0])
    top_row, _ = first_rows[0]
    raise column.cannot_choose(top_row.cells, "in the header row")


def _choose_dialect(body: str, header: Header) -> list[Row]:
    """Return the rows, read with or without quoting. Raise a `ValueError` if the file does not show which."""
    is_tsv = header.delimiter == "\t"
    try:
        unquoted = _checked_rows(body, header, quoting=csv.QUOTE_NONE)
    except ValueError:
        return _checked_rows(body, header, strict=True)
    try:
        quoted = _checked_rows(body, header, strict=True)
    except ValueError:
        if is_tsv:
            return unquoted
        raise  # CSV always has quoting, so the file is damaged

    has_bare_quote = _has_bare_quote(body, header.delimiter)
    if is_tsv and has_bare_quote:
        return unquoted
    joined = next((row for row in quoted if row.last_line > row.line), None)
    if joined is None:
        return quoted
    # Each line of this row would also be a whole row by itself.
    if is_tsv and len(header.row.cells) > 1:
        return unquoted
    if is_tsv or has_bare_quote or _other_columns_agree(unquoted, header):
        raise ValueError(
            f"lines {joined.line} to {joined.last_line} are either one quoted text, or several texts that "
            "happen to start and end with a quote; save the texts as JSONL"
        )
    return quoted


def _has_bare_quote(body: str, delimiter: str) -> bool:
    """Whether a quote stands in a field that is not quoted. A program that quotes fields leaves none."""
    edge = re.escape(delimiter)
    quoted_field = rf'(?:^|(?<={edge})) *"[^"]*(?:""[^"]*)*"(?={edge}|$)'
    return '"' in re.sub(quoted_field, "", body, flags=re.MULTILINE)


def _other_columns_agree(rows: list[Row], header: Header) -> bool:
    """Whether a column beside the text's holds a number in every row, which no piece of a text would."""
    for position in range(min(len(row.cells) for row in rows)):
        cells = [row.cells[position] for row in rows]
        if position != header.text_at and all(re.fullmatch(r"-?[\d.]+", cell.strip()) for cell in cells):
            return True
    return False


def _checked_rows(body: str, header: Header, **dialect: Any) -> list[Row]:
    """Return the rows without any repeats of the header. Raise a `ValueError` for one that does not fit."""
    names = header.row.cells
    named_columns = len([name for name in names if name.strip()])
    rows = [row for row in _rows(body, header.delimiter, **dialect) if row.cells != names]
    for line, _, cells in rows:
        if any(cell.strip() for cell in cells[len(names) :]):
            raise ValueError(
                f"line {line} has more fields than the header; quote a text that holds the delimiter"
            )
        # Empty cells at the end may be left out, as long as the text is seen to be complete.
        if len(cells) < named_columns and header.text_at >= len(cells) - 1:
            raise ValueError(f"line {line} has fewer fields than the header")
    return rows


def _rows(content: str, delimiter: str, **dialect: Any) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(line, reader.line_num, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a stray quote ({error}); quote the whole field, and double the quotes in it"
        ) from None
