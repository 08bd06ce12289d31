"""results.parquet: a row for each `ConfigResult`, and the way back."""

from collections.abc import Sequence

import pyarrow as pa

from orchestrator.model.columns import PROVENANCE, TELEMETRY, Row
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.results import requirements
from orchestrator.results.config_result import ConfigResult, NoteCode, RaceRole
from orchestrator.results.state import RunState
from orchestrator.results.summary import config_results
from orchestrator.stats.verdict import Speedup, Verdict
from orchestrator.store.columns import kinds, table

COLUMNS = {
    "status": pa.string(),
    "error": pa.string(),
    "repeats": pa.int64(),
    "repeats__failed": pa.int64(),
    **dict.fromkeys(["config__id", *PROVENANCE], pa.string()),
    **{name + end: pa.float64() for name in TELEMETRY for end in ("", "__low", "__high")},
}
WITH_BASELINE = {
    **dict.fromkeys(["speedup", "speedup__low", "speedup__high"], pa.float64()),
    **dict.fromkeys(["verdict", "speedup__note", "verdict__note", "config__baseline"], pa.string()),
    "verdict__repeats_needed": pa.int64(),
}
WITH_OUTPUTS = {"output__checked": pa.int64(), "output__note": pa.string()}
WITH_RACE = {"best__role": pa.string()}


def result_rows(state: RunState) -> list[Row]:
    """Judge a run, and return a row for each config."""
    return [to_row(state.plan, result) for result in config_results(state)]


def results_table(plan: Plan, rows: Sequence[Row]) -> pa.Table:
    """Return the rows as a table. Here each is judged by `require`, and by the implied clauses."""
    fixed = (WITH_BASELINE if plan.baselines else {}) | COLUMNS
    if plan.policy.race or plan.policy.screens:
        fixed |= WITH_RACE
    if any("output__checked" in row for row in rows):
        fixed |= WITH_OUTPUTS
    built = table(rows, plan.axes, fixed)
    built = built.select([name for name in built.column_names if name != "require__failed"])
    if not (plan.question.require or plan.question.implied or plan.question.amounts):
        return built
    reasons = requirements.unmet(plan, built.to_pylist(), kinds(built.schema))
    is_worth_a_column = plan.question.require or any(reasons)
    return (
        built.append_column("require__failed", pa.array(reasons, pa.string())) if is_worth_a_column else built
    )


def to_row(plan: Plan, result: ConfigResult) -> Row:
    row = {
        **result.config,
        **result.values,
        "status": result.status.value,
        "error": result.error,
        "repeats": result.repeats,
        "repeats__failed": result.failed_repeats,
        "config__id": result.key,
    }
    if "output__checked" in result.values:
        row["output__note"] = result.notes.get(NoteCode.OUTPUT_UNCHECKED)
    for axis in plan.names:
        row[f"{axis}__name"] = None if row[axis] is None else str(plan.shown(result.config)[axis])
    if result.role:
        row["best__role"] = result.role.value
    if plan.baselines:
        notes = result.notes
        row["config__baseline"] = result.workload
        row["speedup__note"] = notes.get(NoteCode.NO_SPEEDUP) or notes.get(NoteCode.SPEEDUP_CAVEAT)
        row["verdict__note"] = notes.get(NoteCode.OUTLOOK)
        row["verdict__repeats_needed"] = result.repeats_needed
    if speedup := result.speedup:
        row |= {"speedup": speedup.ratio, "speedup__low": speedup.low, "speedup__high": speedup.high}
        row["verdict"] = speedup.verdict.value
    return row


def from_row(plan: Plan, row: Row) -> ConfigResult:
    """Return the result that a row holds. Every column of the row is among its `values`."""
    key, speedup, notes = row["config__id"], None, {}
    if row.get("verdict"):
        speedup = Speedup(row["speedup"], row["speedup__low"], row["speedup__high"], Verdict(row["verdict"]))
    if row.get("speedup__note"):
        code = NoteCode.NO_SPEEDUP if row["speedup"] is None else NoteCode.SPEEDUP_CAVEAT
        notes[code] = row["speedup__note"]
    if row.get("output__note"):
        notes[NoteCode.OUTPUT_UNCHECKED] = row["output__note"]
    if row.get("verdict__note"):
        notes[NoteCode.OUTLOOK] = row["verdict__note"]
    return ConfigResult(
        key=key,
        config=plan.configs[key],
        workload=plan.workload_of(key),
        status=Status(row["status"]),
        error=row["error"],
        repeats=row["repeats"],
        failed_repeats=row.get("repeats__failed") or 0,
        values=row,
        speedup=speedup,
        repeats_needed=row.get("verdict__repeats_needed"),
        notes=notes,
        unmet=row.get("require__failed"),
        role=RaceRole(row["best__role"]) if row.get("best__role") else None,
    )
