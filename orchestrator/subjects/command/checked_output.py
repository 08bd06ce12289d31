"""`--check-output`: giving a command's standard output, or a file that it writes, to `measure.output`."""

import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.measure import team
from orchestrator.measure.outputs import missing_output, output
from orchestrator.measure.recorder import recorder
from orchestrator.subjects.command import child, metrics, printed_json

STDOUT, FILE = "stdout", "file"  # the outputs' names. A file's own may differ between configs


def record_stdout(stdout: bytes, patterns: Mapping[str, re.Pattern[str]], objective: str) -> None:
    if len(stdout) > child.KEPT_BYTES:
        raise ValueError(
            f"--check-output stdout takes up to {child.KEPT_BYTES >> 20} MiB; have the command write a file"
        )
    text = without_metrics(stdout.decode(errors="surrogateescape"), patterns, objective)
    if text.strip():
        output(text, STDOUT)
    elif not team.rank():  # the others may have nothing to say
        missing_output(STDOUT, "the command printed nothing to compare, apart from its metrics")


def without_metrics(text: str, patterns: Mapping[str, re.Pattern[str]], objective: str) -> str:
    """Leave out the timings: each pattern's value, and JSON with the ranking metric."""
    for name, pattern in patterns.items():
        for match in reversed(list(pattern.finditer(text))):
            start, end = match.span(metrics.value_group(name, pattern))
            if (unit := metrics.unit_group(name, pattern)) and start >= 0 and match.start(unit) >= 0:
                start, end = min(start, match.start(unit)), max(end, match.end(unit))
            if start >= 0:
                text = f"{text[:start]}<{name}>{text[end:]}"
    keys = {objective, objective.partition(".")[0]}
    kept, position = [], 0
    for passage in printed_json.passages(text):
        if any(not keys.isdisjoint(row) for row in passage.rows):
            kept.append(text[position : passage.start])
            position = passage.end + 1
    rest = "".join(kept) + text[position:]
    return rest.removesuffix("\n") if position > len(text) else rest


def last_change(file: Path) -> tuple[int, int] | None:
    """Return what tells one writing of a file from the next, or None if there is no such file."""
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_ino, status.st_ctime_ns


def record_file(file: Path, before: tuple[int, int] | None) -> None:
    """`before` is its `last_change` before the command ran: an earlier trial's file is not this one's."""
    is_written = last_change(file) not in (None, before)
    if team.rank() and not (is_written and file.resolve().is_relative_to(recorder.artifacts.resolve())):
        return  # a file outside a rank's own folder is the whole trial's, and so rank 0's
    if not is_written:
        missing_output(FILE, f"the command did not write {file.name}")
    elif file.suffix == ".npy":
        import numpy as np

        output(np.load(file, mmap_mode="r"), FILE)
    else:
        output(file, FILE)
