"""aiperf's `profile_export_aiperf.json`: for each metric, its unit and its statistics."""

from dataclasses import replace

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.serving import SHORTEST_SHARE
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import UNNAMED, Row, checked, numbers, the_only

STATISTICS = ("avg", "p50", "p90", "p95", "p99", "min", "max", "std")
MAIN = ("output_token_throughput", "request_throughput")  # the second, if the endpoint gives no tokens
LENGTH = "output_sequence_length.avg"
FAILED = "error_request_count.avg"  # the file has it only if a request failed


def is_metric(value: object) -> bool:
    return isinstance(value, dict) and "unit" in value


def recognises(row: Row) -> bool:
    return "aiperf_version" in row or any(is_metric(row.get(name)) for name in (*MAIN, "error_request_count"))


def read(rows: list[Row]) -> Readout:
    row = the_only(rows)
    metrics: Row = {}
    units: dict[str, str] = {}
    for name, entry in row.items():
        if is_metric(entry):
            own = numbers({statistic: entry.get(statistic) for statistic in STATISTICS}, f"{name}.")
            metrics |= own
            units |= dict.fromkeys(own, str(entry["unit"]))
    metrics.setdefault(FAILED, 0)
    main = next((f"{name}.avg" for name in MAIN if f"{name}.avg" in metrics), None)
    case = checked(Case(UNNAMED, metrics), row)
    if not main:
        return Readout([replace(case, status=Status.ERROR, error=case.error or "no request was completed")])
    require = f"{FAILED}==0" if metrics[FAILED] else None
    amounts = {LENGTH: SHORTEST_SHARE}
    return Readout([case], units, Objective(main, maximize=True), require, amounts)
