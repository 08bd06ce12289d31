"""The user's texts, as the encoder study's samples."""

from functools import lru_cache
from pathlib import Path

from tasks.common.texts import Column, read_records


def read_texts(path: str, column: str | None) -> tuple[str, ...]:
    """Return the file's texts in order. A plain text file has one on each line."""
    file = Path(path)
    version = (file.stat().st_mtime_ns, file.stat().st_size) if file.exists() else None
    return _read(file, column, version)


@lru_cache(maxsize=4)  # every config of a grid asks; `version` makes an edited file a new entry
def _read(file: Path, column: str | None, version: object) -> tuple[str, ...]:
    records = read_records(file, Column(column, remedy="name one with text_column="), split_lines=True)
    return tuple(record.text.strip() for record in records)
