"""The study's own conclusions, from a run's results. The driver imports this: no torch here.

The engine reports where a method is slower, and the share of wins and the mean speedup along each axis.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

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


def break_even(row: Row, baseline: Row) -> int | str:
    """The output length from which `row` finishes no later than `baseline`, or "never" or "unclear".

    It extends the measured times per token in a straight line, and only if their intervals are apart.
    """
    first, later = "time_to_first_token_ms", "time_per_token_ms"
    if not (_interval(row, later) and _interval(baseline, later)):
        return "unclear"
    if _below(row, baseline, later):
        return 1 + max(0, math.ceil((row[first] - baseline[first]) / (baseline[later] - row[later])))
    return "never" if _below(baseline, row, later) and row[first] >= baseline[first] else "unclear"


def front(rows: list[Row]) -> list[Row]:
    """The rows of one workload that no other beats in speed, memory or quality without losing in another.

    Figures whose intervals overlap are a tie, so that noise puts no row on the front. Where some rows have a
    quality figure, those without one are left out: they could be arbitrarily bad.
    """
    judged = [row for row in rows if row.get("kl_divergence") is not None]
    costs = ["memory_peak_gb", "kl_divergence"] if judged else ["memory_peak_gb"]
    rows = judged or rows

    def wins(row: Row, other: Row) -> bool:
        return _below(other, row, "overall_throughput") or any(_below(row, other, cost) for cost in costs)

    kept = [row for row in rows if not any(wins(other, row) and not wins(row, other) for other in rows)]
    # Ties are not transitive, so rows can beat each other in a circle. None is then better than the rest.
    return sorted(kept or rows, key=lambda row: -row["overall_throughput"])


def _interval(row: Row, name: str) -> tuple[float, float] | None:
    low, high = row.get(f"{name}__low"), row.get(f"{name}__high")
    return None if low is None or high is None or math.isnan(low + high) else (low, high)


def _below(row: Row, other: Row, name: str) -> bool:
    """With a single repeat there is no interval, and the figures themselves decide."""
    ours, theirs = (_interval(side, name) or (side[name], side[name]) for side in (row, other))
    return ours[1] < theirs[0]


def summary(run: Any) -> str:
    rows = run.rows()
    by_id = {row["config__id"]: row for row in rows}
    workload, method = _labels(rows)
    even, only, done = defaultdict(list), defaultdict(list), defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["batch_size"], row["input_len"])):
        if row["status"] != "ok":
            continue
        done[workload(row)].append(row)
        baseline = by_id.get(row.get("config__baseline"), row)
        if baseline is not row and baseline["status"] == "ok":
            even[workload(row)].append(f"{method(row)} {break_even(row, baseline)}")
        elif baseline["status"] in ("oom", "skipped"):
            inferred = " (inferred from a smaller baseline)" if baseline["status"] == "skipped" else ""
            only[workload(row) + inferred].append(f"{method(row)} {row['memory_peak_gb']:.1f} GiB")
    fronts = {
        name: [f"{method(row)} ({_point(row)})" for row in front(group)] for name, group in done.items()
    }
    judged = any(row.get("kl_divergence") is not None for row in rows)
    sections = [
        _section("Output tokens until a method breaks even", even, "no method has a baseline that ran"),
        _section("Fits only with compression", only, "no such config"),
        _section(
            f"Front of speed{', memory and quality' if judged else ' and memory'}", fronts, "nothing ran"
        ),
    ]
    if any(row["status"] == "ok" and row.get("repeats") == 1 for row in rows):
        sections.append("With one repeat, noise can decide the front; run at least 3.")
    if any(row.get("model_weights") == "random" or row.get("compressor_weights") == "random" for row in rows):
        sections.append("Rows with random weights have no quality figure.")
    return "\n\n".join(sections)


def _labels(rows: list[Row]) -> tuple[Callable[[Row], str], Callable[[Row], str]]:
    """Functions that name a row's workload and its method, by the axes that vary in this run."""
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
    if row.get("passkey_accuracy") is not None:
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
