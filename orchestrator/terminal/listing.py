"""A folder of runs, on the terminal and for other programs."""

import socket
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import datetime, timezone

from rich.console import Console

from orchestrator.analysis import formats
from orchestrator.analysis.listing import ListedRun
from orchestrator.terminal.formats import markdown_table
from orchestrator.terminal.table import Column
from orchestrator.terminal.text import one_line, say

AGES = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
NARROWEST_ANSWER = 40


def age(since: float) -> str:
    seconds = max(0, int(time.time() - since))
    unit = next((unit for unit, size in AGES.items() if seconds >= size), "s")
    return f"{seconds // AGES[unit]} {unit}"


def columns(runs: Sequence[ListedRun]) -> list[Column]:
    here = (None, socket.gethostname())
    return [
        Column("run", [one.run for one in runs]),
        Column("state", [one.state if one.host in here else f"{one.state} on {one.host}" for one in runs]),
        Column("owner", [one.owner for one in runs]),
        Column("age", [age(one.changed) for one in runs]),
        Column("answer", [one.answer for one in runs]),
    ]


def show(out: Console, runs: Sequence[ListedRun]) -> None:
    """Print a line for each run. Its name stays whole, so that it can be copied, and its answer is cut."""
    *short, answers = ([one_line(text, 1000) for text in (one.title, *one.cells)] for one in columns(runs))
    widths = [max(map(len, cells)) + 2 for cells in short]
    room = max(NARROWEST_ANSWER, out.width - sum(widths))
    for index, (*cells, answer) in enumerate(zip(*short, answers, strict=True)):
        line = "".join(map(str.ljust, cells, widths)) + one_line(answer, room)
        say(out, line.rstrip(), None if index else "bold")


def render(runs: Sequence[ListedRun], kind: str) -> str:
    if kind == "markdown":
        return markdown_table(columns(runs))
    times = [datetime.fromtimestamp(int(one.changed), timezone.utc).isoformat() for one in runs]
    rows = [asdict(one) | {"changed": text} for one, text in zip(runs, times, strict=True)]
    return (
        formats.as_json(rows) if kind == "json" else formats.as_csv(rows, [f.name for f in fields(ListedRun)])
    )
