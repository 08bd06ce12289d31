"""hyperfine's `--export-json` or `--export-csv`: an entry for each command, with its times in seconds."""

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.subjects.command.readers.parts import UNNAMED, Row, checked, numbers, the_only, told_apart

TIMES = ("mean", "median", "stddev", "min", "max", "user", "system")
MEMORY = "memory_usage_byte"
UNITS = dict.fromkeys(TIMES, "s") | {MEMORY: "B"}


def is_entry(row: object) -> bool:
    return isinstance(row, dict) and {"command", "mean", "user", "system"} <= row.keys()


def recognises(row: Row) -> bool:
    entries = row.get("results")
    return is_entry(row) or (isinstance(entries, list) and any(map(is_entry, entries)))


def read(rows: list[Row]) -> Readout:
    entries = rows if is_entry(rows[0]) else the_only(rows)["results"]
    cases = []
    for entry in entries:
        metrics = numbers({name: entry.get(name) for name in TIMES})
        if entry.get(MEMORY):
            metrics[MEMORY] = max(map(int, entry[MEMORY]))
        series = {"times": [float(time) for time in entry["times"]]} if entry.get("times") else {}
        # A lone command's text holds the sweep's axes, so as a name it would match no other config's.
        name = str(entry["command"]) if len(entries) > 1 else UNNAMED
        cases.append(checked(Case(name, metrics, series), entry))
    return Readout(told_apart(cases), UNITS, Objective("mean", maximize=False))
