"""The configs without a result, by cause, with their logs."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, label_axes
from orchestrator.analysis.words import and_more
from orchestrator.model.config import grouped
from orchestrator.model.status import Status
from orchestrator.model.trial import without_numbers
from orchestrator.report.files import inside
from orchestrator.report.text import as_on_a_terminal, short

MOST_CAUSES, MOST_LOGS, MOST_NAMES = 50, 3, 8
SHORTEST_GIST, LONGEST_GIST = 30, 240
HEAD, TAIL = 4_000, 16_000  # bytes of a log


@dataclass(frozen=True)
class Example:
    config: str
    error: str
    path: str | None
    log: str | None  # None if the folder has no such file


@dataclass(frozen=True)
class Cause:
    status: Status
    message: str
    count: int
    configs: str
    examples: list[Example]


def causes(run_data: RunData) -> tuple[list[Cause], int]:
    """The causes, faults before limits, and how many more there are."""
    failed = [point for point in run_data.space.points if point.status.is_failure]
    found = grouped(failed, lambda p: (p.status, without_numbers(p.result.error)))
    ordered = sorted(found.values(), key=lambda points: (not points[0].status.is_broken, -len(points)))
    logs = run_data.failure_logs() if found else {}
    axes = label_axes(run_data.space.points, run_data.plan.varying)

    def name(point: Point) -> str:
        return short(point.label(axes) or "the only config", 300)

    def example(point: Point) -> Example:
        path = logs.get(point.result.key)
        error = as_on_a_terminal(point.result.error or "")[:HEAD]
        return Example(name(point), error, path, read(run_data.folder.path, path) if path else None)

    return [
        Cause(
            status=points[0].status,
            message=gist(as_on_a_terminal(points[0].result.error or "")),
            count=len(points),
            configs=and_more(list(map(name, points)), MOST_NAMES),
            examples=list(map(example, points[:MOST_LOGS])),
        )
        for points in ordered[:MOST_CAUSES]
    ], max(0, len(ordered) - MOST_CAUSES)


def gist(error: str) -> str:
    """Return an error in one line. A long one keeps its first sentences, since advice tends to follow."""
    line = " ".join(error.split())
    end = line.rfind(". ", 0, LONGEST_GIST * 2 // 3)
    return line[: end + 1] if len(line) > LONGEST_GIST and end > SHORTEST_GIST else short(line, LONGEST_GIST)


def read(folder: Path, name: str) -> str | None:
    path = inside(folder, name)
    if not path or not path.is_file():
        return None
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if (extra := len(data) - HEAD - TAIL) > 0:
        data = data[:HEAD] + f"\n[{extra:,} bytes left out; the file has them]\n".encode() + data[-TAIL:]
    return as_on_a_terminal(data.decode(errors="replace")).strip("\n")
