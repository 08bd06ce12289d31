"""Opening a file of texts, and choosing its format."""

import io
import json
import re
from pathlib import Path

from tasks.common.texts.json_values import read_json
from tasks.common.texts.records import Column, Record
from tasks.common.texts.tables import read_table

# JSONL under another name would otherwise be tokenised with its braces and escapes.
_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')


def read_records(path: Path, column: Column, split_lines: bool) -> list[Record]:
    """Return the file's records in order, without the blank ones. The suffix decides the format.

    A plain text file is one record, or with `split_lines` one for each line.
    """
    try:
        records = _parse(_decode(path.read_bytes()), path.suffix.lower(), column, split_lines)
    except OSError as error:
        raise ValueError(f"cannot read texts from {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    records = [record for record in records if record.text.strip()]
    if not records:
        raise ValueError(f"{path}: it holds no text")
    return records


def _parse(content: str, suffix: str, column: Column, split_lines: bool) -> list[Record]:
    if suffix in (".csv", ".tsv"):
        return read_table(content, column, usual_delimiter="\t" if suffix == ".tsv" else ",")
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON_OBJECT.match(content):
        return read_json(content, column)
    if column.name:
        raise ValueError("text_column needs a file whose name ends in .csv, .tsv or .jsonl")
    if split_lines:
        return [Record(text, line) for line, text in enumerate(content.split("\n"), 1)]
    return [Record(content.strip(), 1)]


def _decode(data: bytes) -> str:
    try:
        content = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in content:
        raise ValueError("it is not UTF-8 text; save it as text, CSV or JSONL in UTF-8")
    return content.rstrip("\x1a")  # DOS's end-of-file mark
