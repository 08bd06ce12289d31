"""trials.parquet: every trial as it was measured."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from orchestrator.model.columns import ELAPSED, TELEMETRY, Row
from orchestrator.model.compile_caches import CACHE
from orchestrator.model.plan import Plan
from orchestrator.model.roofline import WORK
from orchestrator.model.trial import History, Trial
from orchestrator.results.state import RunState
from orchestrator.store import migrate
from orchestrator.store.columns import table

WARNINGS = "trial__warnings_json"  # the list that `trial__warnings` has as one text
TIMES = ("trial__started", "trial__ended")
COLUMNS = {
    **dict.fromkeys(
        ["status", "error", "config__id", "trial__id", "trial__block", "trial__excluded"], pa.string()
    ),
    **dict.fromkeys(["trial__repeat", "trial__pid", "trial__seed", "trial__exit_code"], pa.int64()),
    **dict.fromkeys(TIMES, pa.timestamp("us", "UTC")),
    **dict.fromkeys(["trial__host", "trial__device", "trial__start", "trial__spawn_reason"], pa.string()),
    **dict.fromkeys(["trial__log", "trial__artifacts", "trial__warnings", WARNINGS], pa.string()),
    **dict.fromkeys(
        ["trial__code", "trial__versions", "cpu__name", "cpu__cores", "cpu__threads"], pa.string()
    ),
    **dict.fromkeys(["gpu__ids", "gpu__uuid", "gpu__name", "gpu__links", "gpu__contamination"], pa.string()),
    CACHE: pa.string(),
    "gpu__power_capped": pa.bool_(),
    **dict.fromkeys([ELAPSED, *TELEMETRY], pa.float64()),
}


def axes_of(plan: Plan, trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys([*plan.axes, *(axis for trial in trials for axis in trial.config)]))


def trials_table(state: RunState) -> pa.Table:
    trials = list(state.history.trials.values())
    rows = [row(trial, state.history) | state.derived_of(trial) for trial in trials]
    return table(rows, axes_of(state.plan, trials), COLUMNS)


def row(trial: Trial, history: History) -> Row:
    digests = {name: output.digest for name, output in trial.outputs.items()}
    return {
        **({"output__digests": json.dumps(digests)} if digests else {}),
        **({WORK: json.dumps(list(map(asdict, trial.work)))} if trial.work else {}),
        **trial.config,
        **trial.metrics,
        **trial.columns,
        **{name: round(trial.columns[name] * 1e6) for name in TIMES if name in trial.columns},
        "status": trial.status.value,
        "error": trial.error,
        "config__id": trial.key,
        "trial__id": trial.id,
        "trial__block": trial.block,
        "trial__repeat": trial.repeat,
        "trial__excluded": history.reason_unused(trial),
        ELAPSED: trial.elapsed,
        "trial__warnings": "; ".join(trial.warnings) or None,
        WARNINGS: json.dumps(trial.warnings) if trial.warnings else None,
        "trial__versions": json.dumps(trial.versions) if trial.versions else None,
    }


def warnings_in(row: Row) -> list[str]:
    """Return the warnings of a row of the table."""
    return json.loads(row[WARNINGS] or "[]") if WARNINGS in row else migrate.warnings(row["trial__warnings"])
