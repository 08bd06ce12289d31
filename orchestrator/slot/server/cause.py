"""Finding in a server's log why it failed."""

import re

from orchestrator.model.values import COLOURS
from orchestrator.trial import no_memory

EXCEPTION = re.compile(r"\b\w+(Error|Exception): ")
COMPLAINT = re.compile(r"\b(error|fatal|failed|invalid|panic)\b", re.IGNORECASE)
LAST_LINES = 400  # earlier complaints are those that the server has survived
LONGEST_LINE = 400


def last_lines(log: bytes) -> list[str]:
    text = COLOURS.sub("", log.decode(errors="replace"))
    return [line.strip() for line in text.splitlines() if line.strip()][-LAST_LINES:]


def out_of_memory(log: bytes) -> str | None:
    """Return the line that tells of a lack of memory, if the server failed of that."""
    line = no_memory.cause(last_lines(log))
    return line and line[:LONGEST_LINE]


def cause(log: bytes) -> str | None:
    """Return the first exception or complaint, and the last line. The last alone seldom has the root."""
    lines = last_lines(log)
    if not lines:
        return None
    suspects = [*filter(EXCEPTION.search, lines), *filter(COMPLAINT.search, lines), lines[-1]]
    return " … ".join(line[:LONGEST_LINE] for line in dict.fromkeys([suspects[0], lines[-1]]))
