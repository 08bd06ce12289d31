"""What the reader returns, and how it chooses the column or key that holds the text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_USUAL_NAMES = ("text", "sentence", "content", "document", "prompt", "review", "query", "question")


@dataclass(frozen=True)
class Record:
    text: str
    line: int  # where it starts in the file
    fields: Mapping[str, Any] = field(default_factory=dict)  # the whole row or object, by `plain_name`


@dataclass(frozen=True)
class Column:
    """Which column or key holds the text: `name`, else one of `preferred`, else one of the usual names."""

    name: str | None = None
    preferred: tuple[str, ...] = ("text",)
    remedy: str = 'call it "text"'  # what the user can do if that leaves none, or several

    def matches(self, names: Sequence[str]) -> list[int]:
        """Return the positions of the names that could be the text's."""
        choices = [(plain_name(self.name),)] if self.name else [self.preferred, _USUAL_NAMES]
        for wanted in choices:
            positions = [index for index, name in enumerate(names) if plain_name(name) in wanted]
            if positions:
                return positions
        return []

    def cannot_choose(self, names: Sequence[str], where: str) -> ValueError:
        listed = ", ".join(repr(name[:30]) for name in names[:12])
        problem = f"there is no single {self.name!r}" if self.name else "cannot tell which holds the text"
        return ValueError(f"{where}, {problem} among {listed}; {self.remedy}")


def plain_name(name: str) -> str:
    return name.strip().casefold()
