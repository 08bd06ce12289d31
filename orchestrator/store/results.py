"""results.parquet: one row per config, with estimates, intervals and the verdict."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from orchestrator.model.columns import TELEMETRY, Row
from orchestrator.model.trial import Trial
from orchestrator.results.state import RunState
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.verdict import HORIZON, Comparison
from orchestrator.store.columns import table

PROVENANCE = ("trial__device", "trial__start", "gpu__name", "cpu__name")
COLUMNS = {
    "status": pa.string(),
    "error": pa.string(),
    "repeats": pa.int64(),
    **dict.fromkeys(["config__id", *PROVENANCE], pa.string()),
    **{name + end: pa.float64() for name in TELEMETRY for end in ("", "__low", "__high")},
}
WITH_BASELINE = {
    **dict.fromkeys(["speedup", "speedup__low", "speedup__high"], pa.float64()),
    **dict.fromkeys(["verdict", "speedup__note", "verdict__note", "config__baseline"], pa.string()),
    "verdict__repeats_needed": pa.int64(),
}


def results_table(state: RunState, rows: Sequence[Row]) -> pa.Table:
    return table(rows, state.plan.axes, (WITH_BASELINE if state.plan.baselines else {}) | COLUMNS)


def result_rows(state: RunState) -> list[Row]:
    return [row(state, key) for key in state.plan.configs]


def row(state: RunState, key: str) -> Row:
    plan, trials = state.plan, list(state.counted(key).values())
    status, error = state.status(key)
    found = {
        **plan.configs[key],
        "status": status.value,
        "error": error,
        "repeats": len(trials),
        "config__id": key,
    }
    for name in PROVENANCE:
        found[name] = " | ".join(sorted({t.columns[name] for t in trials if t.columns.get(name)})) or None
    if status in ("ok", "pending"):  # what the other repeats of a failed config gave is in trials.parquet
        alpha = interval_alpha(plan.policy.sequential)
        for name in dict.fromkeys([*(name for trial in trials for name in trial.metrics), *TELEMETRY]):
            found |= summarise(name, [v for t in trials if (v := t.value(name)) is not None], alpha)
    if plan.baselines:
        found |= {"config__baseline": plan.baselines[key]} | against_baseline(state, key, status)
    return found


def summarise(name: str, values: list[Any], alpha: float) -> Row:
    """The mean and its interval. Text or booleans that differ between repeats are all shown."""
    numbers = [value for value in values if not isinstance(value, bool | str)]
    if numbers:
        found = estimate(numbers)
        low, high = found.interval(alpha)
        return {name: found.mean, f"{name}__low": low, f"{name}__high": high}
    if len(set(values)) > 1:
        return {name: " | ".join(sorted(set(map(str, values))))}
    return {name: values[0] if values else None}


def against_baseline(state: RunState, key: str, status: str) -> Row:
    plan = state.plan
    if status not in ("ok", "pending") or not state.counted(key):
        return {}
    if plan.baselines[key] == key:
        return {"speedup": 1.0} if state.values(key) else {}
    if not (comparison := state.comparison(key)):
        return {"speedup__note": why_no_speedup(state, key)}
    low, high = comparison.interval
    found: Row = {"speedup": comparison.speedup, "speedup__low": low, "speedup__high": high}
    found["speedup__note"] = caveat(state.counted(key), state.counted(plan.pairs[key]))
    return found | {"verdict": comparison.verdict} | outlook(comparison)


def why_no_speedup(state: RunState, key: str) -> str:
    plan = state.plan
    if key not in plan.pairs:
        return "its baseline is not in the grid"
    status, error = state.status(plan.pairs[key])
    if status != "ok":
        return f"its baseline is {status}" + (f": {error}" if error else "")
    return f"{plan.objective and plan.objective.metric} is not a positive number in every repeat of both"


def caveat(ours: dict[int, Trial], theirs: dict[int, Trial]) -> str | None:
    pairs = [(trial, theirs[repeat]) for repeat, trial in ours.items() if repeat in theirs]
    if other := next(((a, b) for a, b in pairs if a.hardware != b.hardware), None):
        return f"ran on {other[0].hardware}, and its baseline on {other[1].hardware}"
    if apart := sum(a.block != b.block for a, b in pairs):
        return f"{apart} of {len(pairs)} repeats ran on another GPU or at another time than the baseline's"
    return None


def outlook(comparison: Comparison) -> Row:
    if comparison.verdict != "unclear":
        return {}
    if comparison.n == 1:
        return {"verdict__note": "one repeat shows no noise; run at least 3"}
    if needed := comparison.repeats_needed():
        return {"verdict__repeats_needed": needed, "verdict__note": f"about {needed} repeats could settle it"}
    return {
        "verdict__note": f"not even {HORIZON} repeats would settle it; lower the noise or raise --tolerance"
    }
