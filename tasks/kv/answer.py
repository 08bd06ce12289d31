"""The study's closing words, from the engine's conclusion. The driver imports this: no torch here."""

import math
from collections.abc import Callable
from typing import Any

from tasks.common.tables import figure, paragraphs, table, varying
from tasks.kv.retrieval.summary import retrieval_summary

Row = dict[str, Any]
_SHAPE = "batch × input"
_MOST_FRONTS_IN_FULL = 4  # with more workloads, each front gets one row
_METHOD_AXES = ("compression_factor", "kv_budget", "checkpoint")
_WORKLOAD_AXES = (
    "model",
    "output_len",
    "num_images",
    "engine",
    "dtype",
    "prompts",
    "passes",
    "quality_prompts",
)


def derive(row: Row) -> Row:
    verdict = row.get("verdict")
    return {"speedup_vs_baseline": row.get("speedup"), "is_beneficial": verdict == "faster"}


def break_even(row: Row, baseline: Row, per_token: str | None) -> int | str:
    """Return the output length from which `row` finishes no later than `baseline`, or "never" or "unclear".

    `per_token` is the engine's verdict on their times per token, which are extended in a straight line.
    """
    behind_ms = row["time_to_first_token_ms"] - baseline["time_to_first_token_ms"]
    saved_ms = baseline["time_per_token_ms"] - row["time_per_token_ms"]
    if per_token == "faster" and saved_ms > 0:
        return 1 + max(0, math.ceil(behind_ms / saved_ms))
    return "never" if per_token == "slower" and behind_ms >= 0 else "unclear"


def summary(run: Any) -> str:
    """Return when each method breaks even, what fits only with compression, and each workload's front."""
    rows = run.rows()
    workload, method = _labels(rows)
    costs = {"memory_peak_gb": "lower", "kl_divergence": "lower"}
    fronts: list[Row] = []
    only: list[Row] = []
    standings = _standings(run, maximize="overall_throughput", costs=costs)
    for standing in standings:
        ran = _ran(standing)
        name, baseline = {_SHAPE: workload(ran[0])}, standing.baseline
        front = [one.values for one in standing.front] if standing.winner else []
        if len(standings) <= _MOST_FRONTS_IN_FULL:
            fronts += [name | {"method": method(row)} | _point(row) for row in front]
        elif front:
            fronts.append(name | _together(front, method))
        if baseline and baseline.status.lacks_memory:
            why = "out of memory" if baseline.repeats else "out of memory at a smaller size"
            only.append(name | _together(ran, method) | {"none": why})

    even: dict[str, Row] = {}
    is_any_clear = False
    by_id = {row["config__id"]: row for row in rows}
    has_decoded = any(row.get("time_per_token_ms") is not None for row in rows)
    for standing in _standings(run, minimize="time_per_token_ms", costs={}) if has_decoded else ():
        for key, speedup in standing.speedups.items():
            tokens = break_even(by_id[key], standing.baseline.values, speedup.verdict)
            is_any_clear |= speedup.verdict in ("faster", "slower")
            shape = workload(by_id[key])
            even.setdefault(shape, {_SHAPE: shape})[method(by_id[key])] = tokens

    has_quality = any(row.get("kl_divergence") is not None for row in rows)
    front_title = f"Front of speed{', memory and quality' if has_quality else ' and memory'}"
    even_title = "Output tokens until a method breaks even"
    why_none = "unclear for every method" if even else "no method that may win has a baseline that ran"
    sections = [
        _trades(run, rows, method),
        table(even_title, list(even.values())) if is_any_clear else f"{even_title}: {why_none}.",
        table("Fits only with compression", only),
        table(front_title, fronts) or f"{front_title}: nothing may win.",
        retrieval_summary(run),
    ]
    if any(row["repeats"] == 1 for row in run.rows("status==ok")):
        sections.append("With one repeat, noise can decide the front; run at least 3.")
    if any(row.get("model_weights") == "random" or row.get("compressor_weights") == "random" for row in rows):
        sections.append("Quality was not measured for rows with random weights.")
    return paragraphs(sections)


def _trades(run: Any, rows: list[Row], method: Callable[[Row], str]) -> str:
    """Return what each method gains and costs, if the run has only one workload."""
    baselines = [row for row in rows if row["method"] == "none"]
    if len(baselines) != 1 or not baselines[0].get("cache_mib"):
        return ""
    trades = [
        {
            "method": method(row),
            "speed": f"{row['speedup']:.2f}×",
            "verdict": row["verdict"],
            "cache": f"{row['cache_mib'] / baselines[0]['cache_mib']:.0%}",
            "right answers kept": figure(row.get("quality_kept"), ".0%"),
        }
        for row in rows
        if row["method"] != "none" and row.get("speedup") and row["cache_mib"]
    ]
    return table(f"Against no compression, with speed by {run.conclusion().objective.metric}", trades)


def _standings(run: Any, **question: Any) -> list[Any]:
    """Return the engine's standing of each workload in which some config ran."""
    standings = run.conclusion(**question).workloads
    if not standings:  # the sweep has dropped the study's baseline
        standings = run.conclusion(each=["batch_size", "input_len", *_WORKLOAD_AXES], **question).workloads
    return [standing for standing in standings if _ran(standing)]


def _ran(standing: Any) -> list[Row]:
    """Return the rows of a workload's configs that are `ok`, whether or not they may win."""
    results = [standing.winner, *standing.ties, *standing.beaten] if standing.winner else []
    results += [one.result for one in standing.disqualified if one.result.status == "ok"]
    return [result.values for result in results]


def _labels(rows: list[Row]) -> tuple[Callable[[Row], str], Callable[[Row], str]]:
    """Return functions that name a row's workload and its method, by the axes that vary in this run."""
    compressing = [row for row in rows if row["method"] != "none"]
    named = {*varying(rows, _WORKLOAD_AXES), *varying(compressing, _METHOD_AXES)}

    def settings(row: Row, axes: tuple[str, ...]) -> str:
        return "".join(f" {axis}={row[axis]}" for axis in axes if axis in named and row[axis] is not None)

    def workload(row: Row) -> str:
        return f"{row['batch_size']} × {row['input_len']}{settings(row, _WORKLOAD_AXES)}"

    def method(row: Row) -> str:
        mode = "" if row.get("compression_mode") in (None, "sync") else f" {row['compression_mode']}"
        return "none" if row["method"] == "none" else row["method"] + mode + settings(row, _METHOD_AXES)

    return workload, method


def _together(rows: list[Row], method: Callable[[Row], str]) -> Row:
    """Return the methods of several rows, and the range of their peaks."""
    peaks = sorted(row["memory_peak_gb"] for row in rows)
    ends = dict.fromkeys(f"{peak:.1f}" for peak in (peaks[0], peaks[-1]))
    return {"methods": ", ".join(map(method, rows)), "peak GiB": " to ".join(ends)}


def _point(row: Row) -> Row:
    has_retrieval = row.get("retrieval_score") is not None
    return {
        "tokens/s": f"{row['overall_throughput']:,.0f}",
        "peak GiB": f"{row['memory_peak_gb']:.2f}",
        "KL": figure(row.get("kl_divergence"), ".3f"),
        "retrieval": figure(row.get("retrieval_score"), ".0%"),
        "passkey": None if has_retrieval else figure(row.get("passkey_accuracy"), ".0%"),
    }
