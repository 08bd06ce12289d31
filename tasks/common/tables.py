"""Tables for a study's summary. The terminal and the report lay them out. No torch here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]


def table(title: str, rows: Sequence[Row]) -> str:
    """Return a Markdown table under its title, or nothing without rows. Empty columns are left out."""
    if not rows:
        return ""
    texts = [{name: str(value) for name, value in row.items() if value not in (None, "")} for row in rows]
    names = [
        name for name in {name: None for row in rows for name in row} if any(name in row for row in texts)
    ]
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in texts)]
    return "\n".join([f"{title}:", *(f"| {' | '.join(map(_escaped, line))} |" for line in lines)])


def paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def varying(rows: Sequence[Row], axes: Iterable[str]) -> list[str]:
    return [axis for axis in axes if len({row.get(axis) for row in rows}) > 1]


def values(row: Row, axes: Iterable[str]) -> dict[str, Any]:
    return {axis: row[axis] for axis in axes}


def _escaped(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
