"""Reading the user's prompts from a text or JSONL file."""

import codecs
import json
from pathlib import Path
from typing import Any, NamedTuple

_TEXT_KEYS = ("text", "prompt")


class Record(NamedTuple):
    text: str
    images: tuple[Path, ...] = ()


def read_records(path: Path) -> list[Record]:
    """A text file is one record; a JSONL file has one per line."""
    content = _decode(path)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or _starts_with_json_object(content):
        records = [_record(value, where, path) for where, value in _json_values(content, path)]
    else:
        records = [Record(content.strip())]
    records = [record for record in records if record.text.strip()]
    if not records:
        raise ValueError(f"{path} holds no text")
    return records


def _decode(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read prompts from {path}: {error.strerror}") from error
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _starts_with_json_object(content: str) -> bool:
    """JSONL under another name would otherwise be tokenised with its braces and escapes."""
    try:
        return isinstance(json.loads(content.lstrip().partition("\n")[0]), dict)
    except ValueError:
        return False


def _json_values(content: str, path: Path) -> list[tuple[str, Any]]:
    """Values one after another, so that pretty-printed records and one enclosing array work too."""
    decoder, values, position, line = json.JSONDecoder(), [], 0, 1
    while position < len(content):
        end = position + 1
        if not content[position].isspace():
            try:
                value, end = decoder.raw_decode(content, position)
            except json.JSONDecodeError as error:
                raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error
            values.append((f"line {line}", value))
        line += content.count("\n", position, end)
        position = end
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"item {number}", value) for number, value in enumerate(values[0][1], 1)]
    return values


def _record(value: Any, where: str, path: Path) -> Record:
    if isinstance(value, str):
        return Record(value)
    fields = {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    texts = [fields[key] for key in _TEXT_KEYS if fields.get(key) is not None]
    if len(texts) != 1 or not isinstance(texts[0], str):
        raise ValueError(
            f'{path}, {where}: expected a string, or an object with a string under one of "text" and'
            f' "prompt", but found {json.dumps(value)[:80]}'
        )
    images = fields.get("images") or fields.get("image") or []
    images = [images] if isinstance(images, str) else images
    if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
        raise ValueError(f'{path}, {where}: "images" must be a list of file names')
    return Record(texts[0], tuple(path.parent / image for image in images))
