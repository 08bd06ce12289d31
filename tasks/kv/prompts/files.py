"""The user's texts and their images, as material for prompts."""

from pathlib import Path
from typing import NamedTuple

from tasks.common.texts import Column, Record, read_records


class Passage(NamedTuple):
    text: str
    images: tuple[Path, ...] = ()


def read_passages(path: Path) -> list[Passage]:
    """Return a passage for each row or JSON record. A plain text file is a single passage."""
    records = read_records(path, Column(preferred=("text", "prompt")), split_lines=False)
    return [Passage(record.text, _images(record, path)) for record in records]


def _images(record: Record, path: Path) -> tuple[Path, ...]:
    names = record.fields.get("images") or record.fields.get("image") or []
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'{path}: on line {record.line}, "images" must be a list of file names')
    return tuple(path.parent / name for name in names)
