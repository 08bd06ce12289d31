"""Opening a file of texts, and choosing its format."""

import re
from pathlib import Path

from orchestrator import files
from tasks.common.texts.json_values import read_json
from tasks.common.texts.records import Column, Record, plain_name

# JSONL under another name would otherwise be tokenised with its braces and escapes.
_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
_LARGEST_MIB = 1024
_HEADER_WITHIN = 20  # lines, since exports put titles and notes above it


def read_records(path: Path, column: Column, split_lines: bool) -> list[Record]:
    """Return the file's records in order, without the blank ones. The suffix decides the format.

    A plain text file is one record, or with `split_lines` one for each line.
    """
    try:
        records = _parse(files.read_text(path, _LARGEST_MIB), path.suffix.lower(), column, split_lines)
    except ValueError as error:
        raise ValueError(f"cannot read texts from {path}: {error}") from None
    records = [record for record in records if record.text.strip()]
    if not records:
        raise ValueError(f"{path}: it holds no text")
    return records


def _parse(content: str, suffix: str, column: Column, split_lines: bool) -> list[Record]:
    if "\0" in content:
        raise ValueError("it is not UTF-8 text; save it as text, CSV or JSONL in UTF-8")
    if suffix in (".csv", ".tsv"):
        return _table(content, column, "\t,;|" if suffix == ".tsv" else ",;\t|")
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON_OBJECT.match(content):
        return read_json(content, column)
    if column.name:
        raise ValueError("text_column needs a file whose name ends in .csv, .tsv or .jsonl")
    if split_lines:
        return [Record(text, line) for line, text in enumerate(content.split("\n"), 1)]
    return [Record(content.strip(), 1)]


def _table(content: str, column: Column, delimiters: str) -> list[Record]:
    def names_the_text(line: files.Line, _: list[str]) -> bool:
        return line.number <= _HEADER_WITHIN and bool(column.matches(line.fields))

    lines = files.read_table(content, delimiters, names_the_text)
    if not (lines := lines or files.read_table(content, delimiters, lambda *_: True)):
        return []
    (_, header), *rows = lines
    if len(positions := column.matches(header)) != 1:
        raise column.cannot_choose(header, "in the header row")
    names, text_at = [plain_name(name) for name in header], positions[0]
    # Empty fields at the end may be left out, as long as the text is seen to be complete.
    fewest = max(text_at + 1, min(text_at + 2, sum(map(bool, names))))
    records = []
    for number, fields in rows:
        if "".join(fields[len(header) :]).strip():
            raise ValueError(
                f"line {number} has more fields than the header; quote a text that holds the delimiter"
            )
        if len(fields) < fewest:
            raise ValueError(f"line {number} has fewer fields than the header")
        if fields != header:
            records.append(Record(fields[text_at], number, dict(zip(names, fields, strict=False))))
    return records
