"""Texts from JSON values that follow one another: JSON Lines, pretty-printed objects, or one array."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tasks.common.texts.records import Column, Record, plain_name

_NOT_SPACE = re.compile(r"\S")


def read_json(content: str, column: Column) -> list[Record]:
    records = []
    for line, value in _values(content):
        items = value if isinstance(value, list) else [value]
        records += [_record(item, line, column) for item in items]
    return records


def _values(content: str) -> Iterator[tuple[int, Any]]:
    """Yield each value at the top level, with the line that it starts on."""
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(content, end):
        line += content.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
        yield line, value


def _record(value: Any, line: int, column: Column) -> Record:
    text, fields = value, {}
    if isinstance(value, dict):
        text = _text_of(value, line, column)
        fields = {plain_name(key): item for key, item in value.items()}
    if not isinstance(text, str | None):
        raise ValueError(f"on line {line}, the text is not a string but {json.dumps(text)[:60]}")
    # JSON can hold half of a surrogate pair, which tokenizers refuse.
    return Record((text or "").encode(errors="replace").decode(), line, fields)


def _text_of(fields: dict[str, Any], line: int, column: Column) -> Any:
    """Return the value of the key that holds the text. A key that is null does not compete with another."""
    names = list(fields)
    candidates = [fields[names[position]] for position in column.matches(names)]
    filled = [value for value in candidates if value is not None]
    if not candidates or len(filled) > 1:
        raise column.cannot_choose(names, f"on line {line}")
    return filled[0] if filled else None
