"""Google Benchmark, as JSON or CSV: a row for each repetition, and then rows of aggregates."""

from collections import Counter, defaultdict

from orchestrator.model import units
from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import Row, checked, numbers, the_only, typed

UNITS = {"real_time": "ns", "cpu_time": "ns", "bytes_per_second": "B/s"}
NO_METRICS = {"family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads"}


def recognises(row: Row) -> bool:
    if isinstance(row.get("benchmarks"), list):
        is_empty = not row["benchmarks"] and "context" in row
        return is_empty or any(isinstance(run, dict) and "time_unit" in run for run in row["benchmarks"])
    return {"name", "iterations", "real_time", "cpu_time", "time_unit"} <= row.keys()


def read(rows: list[Row]) -> Readout:
    runs = the_only(rows)["benchmarks"] if "benchmarks" in rows[0] else rows
    if not any("run_type" in run for run in runs):
        runs = with_run_types(runs)
    benchmarks = defaultdict(list)
    for run in runs:
        benchmarks[run.get("run_name", run["name"]), run.get("family_index")].append(run)
    cases = []
    families: Counter[str] = Counter()  # two may have one name
    for (name, _), own in benchmarks.items():
        # With --benchmark_report_aggregates_only, the mean is all that there is.
        repetitions = [run for run in own if run["run_type"] != "aggregate"]
        measured = repetitions or [run for run in own if run.get("aggregate_name") == "mean"]
        families[name] += bool(measured)
        unique = str(name) if families[name] == 1 else f"{name} #{families[name]}"
        cases += [case_of(unique, run) for run in measured]
    return Readout(cases, UNITS, Objective("real_time", maximize=False))


def with_run_types(runs: list[Row]) -> list[Row]:
    """Mark the aggregates, which CSV does not. A benchmark of its own may have a name that ends in _mean."""
    counts = {run["name"]: run.get("iterations") for run in runs}  # an aggregate's are its repetitions
    marked = []
    for run in runs:
        name, _, ending = run["name"].rpartition("_")
        is_fit = ending in ("BigO", "RMS") and not run.get("iterations")
        is_statistic = f"{name}_stddev" in counts and counts.get(f"{name}_mean") == run.get("iterations")
        if is_fit or is_statistic:
            marked.append(run | {"run_type": "aggregate", "run_name": name, "aggregate_name": ending})
        else:
            marked.append(run | {"run_type": "iteration"})
    return marked


def case_of(name: str, run: Row) -> Case:
    if (case := checked(Case(name), run)).error:
        return case
    if run.get("skipped") or typed(run["real_time"]) is None:
        reason = run.get("skip_message") or run.get("error_message") or "it was skipped"
        return Case(name, status=Status.UNSUPPORTED, error=str(reason))
    times = [time for time in ("real_time", "cpu_time") if time in run]
    metrics = {time: units.convert(float(typed(run[time])), str(run["time_unit"]), "ns") for time in times}
    others = {field: value for field, value in numbers(run).items() if field not in {*NO_METRICS, *times}}
    if run["run_type"] == "aggregate":
        others.pop("iterations", None)
    return Case(name, metrics | others)
