"""results.parquet: one row per config, with estimates, intervals and the verdict."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from orchestrator.plan.work import Trial
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.verdict import HORIZON, Comparison
from orchestrator.steer.ledger import Ledger
from orchestrator.store.columns import Row, table
from orchestrator.store.trials import TELEMETRY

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


def results_table(ledger: Ledger, rows: Sequence[Row]) -> pa.Table:
    return table(rows, ledger.plan.axes, (WITH_BASELINE if ledger.plan.baselines else {}) | COLUMNS)


def result_rows(ledger: Ledger) -> list[Row]:
    return [row(ledger, key) for key in ledger.plan.configs]


def row(ledger: Ledger, key: str) -> Row:
    plan, trials = ledger.plan, list(ledger.counted(key).values())
    status, error = ledger.status(key)
    found = {**plan.configs[key], "status": status, "error": error, "repeats": len(trials), "config__id": key}
    for name in PROVENANCE:
        found[name] = " | ".join(sorted({t.columns[name] for t in trials if t.columns.get(name)})) or None
    if status in ("ok", "pending"):  # what the other repeats of a failed config gave is in trials.parquet
        alpha = interval_alpha(plan.rule.sequential)
        for name in dict.fromkeys([*(name for trial in trials for name in trial.metrics), *TELEMETRY]):
            found |= summarise(name, [v for t in trials if (v := t.value(name)) is not None], alpha)
    if plan.baselines:
        found |= {"config__baseline": plan.baselines[key]} | against_baseline(ledger, key, status)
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


def against_baseline(ledger: Ledger, key: str, status: str) -> Row:
    plan = ledger.plan
    if status not in ("ok", "pending") or not ledger.counted(key):
        return {}
    if plan.baselines[key] == key:
        return {"speedup": 1.0} if ledger.values(key) else {}
    if not (comparison := ledger.comparison(key)):
        return {"speedup__note": why_no_speedup(ledger, key)}
    low, high = comparison.interval
    found: Row = {"speedup": comparison.speedup, "speedup__low": low, "speedup__high": high}
    found["speedup__note"] = caveat(ledger.counted(key), ledger.counted(plan.pairs[key]))
    return found | {"verdict": comparison.verdict} | outlook(comparison)


def why_no_speedup(ledger: Ledger, key: str) -> str:
    plan = ledger.plan
    if key not in plan.pairs:
        return "its baseline is not in the grid"
    status, error = ledger.status(plan.pairs[key])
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
