"""Finding in a server's log why it failed."""

import re

from orchestrator.model.values import COLOURS
from orchestrator.trial.outcome import OUT_OF_MEMORY

# How llama.cpp, vLLM and SGLang say that the model or its cache does not fit.
NO_ROOM = re.compile(
    r"\bMemoryError|OutOfMemoryError|cudaMalloc failed: out of memory|(failed|unable) to allocate .*buffer"
    r"|No available memory for the cache blocks|larger than the available KV cache memory"
    r"|is less than desired GPU memory utilization|Not enough memory\. Please try to increase"
)
EXCEPTION = re.compile(r"\b\w+(Error|Exception): ")
COMPLAINT = re.compile(r"\b(error|fatal|failed|invalid|panic)\b", re.IGNORECASE)
LAST_LINES = 400  # earlier complaints are those that the server has survived
LONGEST_LINE = 400


def last_lines(log: bytes) -> list[str]:
    text = COLOURS.sub("", log.decode(errors="replace"))
    return [line.strip() for line in text.splitlines() if line.strip()][-LAST_LINES:]


def out_of_memory(log: bytes) -> str | None:
    """Return the first line that tells of a lack of memory."""
    lines = (line for line in last_lines(log) if NO_ROOM.search(line) or OUT_OF_MEMORY.search(line))
    return next((line[:LONGEST_LINE] for line in lines), None)


def cause(log: bytes) -> str | None:
    """Return the first exception or complaint, and the last line. The last alone seldom has the root."""
    lines = last_lines(log)
    if not lines:
        return None
    suspects = [*filter(EXCEPTION.search, lines), *filter(COMPLAINT.search, lines), lines[-1]]
    return " … ".join(line[:LONGEST_LINE] for line in dict.fromkeys([suspects[0], lines[-1]]))
