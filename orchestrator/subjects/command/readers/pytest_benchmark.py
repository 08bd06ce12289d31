"""pytest-benchmark's `--benchmark-json`: an entry for each test, with its statistics in seconds."""

from collections import Counter

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.subjects.command.readers.parts import Row, numbers, the_only, told_apart

UNITS = dict.fromkeys(["median", "mean", "min", "max", "stddev", "iqr"], "s")
STATISTICS = (*UNITS, "ops", "rounds", "iterations")


def recognises(row: Row) -> bool:
    entries = row.get("benchmarks")
    if not isinstance(entries, list):
        return False
    is_empty = not entries and "machine_info" in row
    return is_empty or any(isinstance(one, dict) and {"fullname", "stats"} <= one.keys() for one in entries)


def read(rows: list[Row]) -> Readout:
    entries = the_only(rows)["benchmarks"]
    # A name leaves out the test's file unless it needs it, so that an axis may choose the file.
    short = [entry["fullname"].partition("::")[2] or entry["name"] for entry in entries]
    counts = Counter(short)
    cases = []
    for name, entry in zip(short, entries, strict=True):
        metrics = numbers({field: entry["stats"].get(field) for field in STATISTICS})
        metrics |= numbers(entry.get("extra_info") or {}, "extra_info.")
        cases.append(Case(name if counts[name] == 1 else entry["fullname"], metrics))
    return Readout(told_apart(cases), UNITS, Objective("median", maximize=False))
