"""The study's closing words, from the engine's conclusion. The driver imports this: no torch here."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tasks.kv.retrieval.summary import retrieval_summary

Row = dict[str, Any]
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
    fronts, only = {}, {}
    for standing in _standings(run, maximize="overall_throughput", costs=costs):
        ran = _ran(standing)
        name, baseline = workload(ran[0]), standing.baseline
        if standing.winner:
            fronts[name] = [f"{method(result.values)} ({_point(result.values)})" for result in standing.front]
        if baseline and baseline.status.lacks_memory:
            inferred = "" if baseline.repeats else " (inferred from a smaller baseline)"
            only[name + inferred] = [f"{method(row)} {row['memory_peak_gb']:.1f} GiB" for row in ran]

    even, is_any_clear = defaultdict(list), False
    by_id = {row["config__id"]: row for row in rows}
    has_decoded = any(row.get("time_per_token_ms") is not None for row in rows)
    for standing in _standings(run, minimize="time_per_token_ms", costs={}) if has_decoded else ():
        for key, speedup in standing.speedups.items():
            tokens = break_even(by_id[key], standing.baseline.values, speedup.verdict)
            is_any_clear |= speedup.verdict in ("faster", "slower")
            even[workload(by_id[key])].append(f"{method(by_id[key])} {tokens}")

    has_quality = any(row.get("kl_divergence") is not None for row in rows)
    front_title = f"Front of speed{', memory and quality' if has_quality else ' and memory'}"
    why_none = "unclear for every method" if even else "no method that may win has a baseline that ran"
    sections = [
        _section("Output tokens until a method breaks even", even if is_any_clear else {}, why_none),
        _section("Fits only with compression", only, "no such config"),
        _section(front_title, fronts, "nothing may win"),
    ]
    if trades := _trades(run, rows, method):
        sections.insert(0, trades)
    if retrieval := retrieval_summary(run):
        sections.append(retrieval)
    if any(row["repeats"] == 1 for row in run.rows("status==ok")):
        sections.append("With one repeat, noise can decide the front; run at least 3.")
    if any(row.get("model_weights") == "random" or row.get("compressor_weights") == "random" for row in rows):
        sections.append("Quality was not measured for rows with random weights.")
    return "\n\n".join(sections)


def _trades(run: Any, rows: list[Row], method: Callable[[Row], str]) -> str:
    """Return what each method gains and costs, if the run has only one workload."""
    baselines = [row for row in rows if row["method"] == "none"]
    if len(baselines) != 1 or not baselines[0].get("cache_mib"):
        return ""
    lines = []
    for row in (row for row in rows if row["method"] != "none" and row.get("speedup") and row["cache_mib"]):
        gains = [f"{row['speedup']:.2f}× the speed ({row['verdict']})"]
        gains.append(f"{row['cache_mib'] / baselines[0]['cache_mib']:.0%} of the cache")
        if row.get("quality_kept") is not None:
            gains.append(f"{row['quality_kept']:.0%} of the right answers")
        lines.append(f"  {method(row)}: {', '.join(gains)}")
    title = f"Against no compression, with speed by {run.conclusion().objective.metric}:"
    return "\n".join([title, *lines]) if lines else ""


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
    varying = {axis for axis in _WORKLOAD_AXES if len({row.get(axis) for row in rows}) > 1}
    compressing = [row for row in rows if row["method"] != "none"]
    varying |= {axis for axis in _METHOD_AXES if len({row.get(axis) for row in compressing}) > 1}

    def settings(row: Row, axes: tuple[str, ...]) -> str:
        return "".join(f" {axis}={row[axis]}" for axis in axes if axis in varying and row[axis] is not None)

    def workload(row: Row) -> str:
        return f"{row['batch_size']} × {row['input_len']}{settings(row, _WORKLOAD_AXES)}"

    def method(row: Row) -> str:
        mode = " async" if row.get("compression_mode") == "async" else ""
        return "none" if row["method"] == "none" else row["method"] + mode + settings(row, _METHOD_AXES)

    return workload, method


def _point(row: Row) -> str:
    text = f"{row['overall_throughput']:,.0f} tokens/s, {row['memory_peak_gb']:.2f} GiB"
    if row.get("kl_divergence") is not None:
        text += f", KL {row['kl_divergence']:.3f}"
    if row.get("retrieval_score") is not None:
        text += f", retrieval {row['retrieval_score']:.0%}"
    elif row.get("passkey_accuracy") is not None:
        text += f", passkey {row['passkey_accuracy']:.0%}"
    return text


def _section(title: str, entries: dict[str, list[str]], otherwise: str) -> str:
    if not entries:
        return f"{title}: {otherwise}."
    width = max(map(len, entries))
    lines = [f"{title}, by batch × input:"]
    for name, items in entries.items():
        line = f"  {name:<{width}}  {items[0]}"
        for item in items[1:]:
            if len(line) + len(item) > 105:
                lines.append(line + ";")
                line = f"  {'':<{width}}  {item}"
            else:
                line += f"; {item}"
        lines.append(line)
    return "\n".join(lines)
