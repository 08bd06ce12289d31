"""nvbench's `--json`: for each benchmark its states, each with summaries whose numbers are text."""

import re

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import Row, the_only, told_apart

UNITS = {"duration": "s", "bytes": "B", "byte_rate": "B/s", "item_rate": "items/s", "frequency": "Hz"}
# The first of these that a file has is its main metric. Benchmarks that use no GPU have only the last.
MAIN = ("cold.time.gpu.mean", "batch.time.gpu.mean", "cpu_only.time.cpu.mean")
DEVICE = re.compile(r"^Device=\d+ ?")


def recognises(row: Row) -> bool:
    entries = row.get("benchmarks")
    return isinstance(entries, list) and any(isinstance(one, dict) and "states" in one for one in entries)


def read(rows: list[Row]) -> Readout:
    cases, units = [], {}
    for benchmark in the_only(rows)["benchmarks"]:
        states = benchmark["states"] or []
        on_one_device = len({state.get("device") for state in states}) == 1
        for state in states:
            name = f"{benchmark['name']} {name_of(state, on_one_device)}".strip()
            if state.get("is_skipped"):
                reason = state.get("skip_reason") or "it was skipped"
                # nvbench also skips a state that throws, with a reason that begins like this.
                status = Status.ERROR if reason.startswith("Unexpected error") else Status.UNSUPPORTED
                cases.append(Case(name, status=status, error=reason))
                continue
            metrics = {}
            for summary in state["summaries"] or []:
                metric, value = summary["tag"].removeprefix("nv/").replace("/", "."), value_of(summary)
                if value is not None:
                    metrics[metric] = value
                if summary.get("hint") in UNITS:
                    units[metric] = UNITS[summary["hint"]]
            cases.append(Case(name, metrics))
    main = next((metric for metric in MAIN if any(metric in case.metrics for case in cases)), MAIN[0])
    return Readout(told_apart(cases), {main: "s"} | units, Objective(main, maximize=False))


def name_of(state: Row, on_one_device: bool) -> str:
    """Return a state's axes. The device is named only if there are several."""
    if "name" not in state:
        return " ".join(f"{axis['name']}={axis['value']}" for axis in state["axis_values"] or [])
    return DEVICE.sub("", state["name"]) if on_one_device else state["name"]


def value_of(summary: Row) -> float | None:
    for entry in summary.get("data") or []:
        if entry["name"] == "value" and entry["type"] in ("int64", "float64"):
            return int(entry["value"]) if entry["type"] == "int64" else float(entry["value"])
    return None
