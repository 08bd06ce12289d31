"""`go test -bench`, as text or with `-json`: a line with a name, a count, and pairs of a value and a unit."""

import re
from collections import defaultdict

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command import printed_json
from orchestrator.subjects.command.readers.parts import Row, Unreadable

MAIN = "ns_per_op"
UNITS = {MAIN: "ns", "B_per_op": "B", "MB_per_s": "MB/s"}
NAME = r"Benchmark(?![a-z])\S*"
START = re.compile(rf"({NAME})(?:\s+|$)")
FIGURES = re.compile(r"\s*(\d+)((?:\s+(?:[-+]?[\d.]+(?:e[-+]?\d+)?|NaN|[-+]Inf) +[^\s\d]\S*)+)\s*")
ENDING = re.compile(rf"--- (FAIL|SKIP): ({NAME})")
BROKEN = re.compile(r"FAIL(\s|$)|panic: |signal: ")
PROCESSORS = re.compile(r"-\d+$")


def rows(text: str) -> list[Row]:
    """Return a row for each result, or none if the text is not Go's."""
    if "Benchmark" not in text:
        return []
    found: list[Row] = []
    package, name, broken = "", None, None
    for line in output_in(text).split("\n"):
        if line.startswith("pkg: "):
            package = line[5:].strip()
        elif ending := ENDING.search(line):
            found.append({"package": package, "name": ending[2], "ending": ending[1]})
            name = None
        elif BROKEN.match(line):
            broken = broken or line
        else:
            if start := START.match(line):
                name, line = start[1], line[start.end() :]
            # What a benchmark prints comes between its name and its figures.
            if name and (figures := FIGURES.fullmatch(line)):
                found.append({"package": package, "name": name, "metrics": metrics_of(figures)})
                name = None
    if not package and not any(MAIN in row.get("metrics", ()) for row in found):
        return []
    if broken and not any(row.get("ending") == "FAIL" for row in found):
        raise Unreadable(f"go test did not finish: {broken}")
    return found


def output_in(text: str) -> str:
    """Return the text that `-json` has cut into events, package by package."""
    outputs = defaultdict(list)
    for event in (row for passage in printed_json.passages(text) for row in passage.rows):
        if event.get("Action") == "output":
            outputs[str(event.get("Package"))].append(str(event.get("Output", "")))
    return "".join(piece for pieces in outputs.values() for piece in pieces) or text


def metrics_of(figures: re.Match[str]) -> Row:
    words = figures[2].split()
    pairs = zip(words[::2], words[1::2], strict=True)
    try:
        return {unit.replace("/", "_per_"): float(value) for value, unit in pairs} | {
            "iterations": int(figures[1])
        }
    except ValueError as error:
        raise Unreadable(str(error)) from None


def read(rows: list[Row]) -> Readout:
    # Each name ends in the number of processors. If that is the same for all, it may be the sweep's axis.
    measured = [row["name"] for row in rows if "metrics" in row]
    endings = {"".join(PROCESSORS.findall(name)) for name in measured}
    shared = endings.pop() if len(endings) == 1 else ""
    packages = defaultdict(set)
    for row in rows:
        packages[row["name"]].add(row["package"])
    cases = []
    for row in rows:
        name = row["name"].removesuffix(shared)
        name = f"{row['package']} {name}" if len(packages[row["name"]]) > 1 else name
        if row.get("ending") == "FAIL":
            cases.append(Case(name, status=Status.ERROR, error="it failed"))
        elif row.get("ending") == "SKIP":
            cases.append(Case(name, status=Status.UNSUPPORTED, error="it was skipped"))
        else:
            cases.append(Case(name, row["metrics"]))
    return Readout(cases, UNITS, Objective(MAIN, maximize=False))
