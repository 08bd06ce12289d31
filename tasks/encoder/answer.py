"""What to deploy: for each workload the best config, and the best under each latency and memory limit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

Row = dict[str, Any]
# What the user's application fixes. Every other axis is a choice.
_WORKLOAD = ("model", "texts", "text_column", "max_texts", "step", "seq_len")
_CHOICES = ("batch_size", "dtype", "mode", "attention", "padding", "pad_multiple")
_LIMITS = {"p99_ms": ("a p99 latency", "ms"), "memory_peak_gb": ("a peak memory", "GiB")}


def summary(run: Any) -> str:
    rows = run.rows("status==ok")
    workloads = defaultdict(list)
    for row in rows:
        workloads[_label(row, _varying(rows, _WORKLOAD) or ["seq_len"])].append(row)
    return "\n\n".join("\n".join(_advice(name, group)) for name, group in workloads.items())


def ladder(rows: Sequence[Row], limit: str) -> list[Row]:
    """The fastest config, then each one that becomes the fastest as the limit on `limit` tightens."""
    steps: list[Row] = []
    for row in sorted(rows, key=lambda row: -row["tokens_per_s"]):
        if row.get(limit) is not None and (not steps or row[limit] < steps[-1][limit]):
            steps.append(row)
    return steps


def _advice(workload: str, rows: list[Row]) -> Iterator[str]:
    axes = _varying(rows, _CHOICES) or _CHOICES[:3]
    best = max(rows, key=lambda row: row["tokens_per_s"])
    yield f"Best for {workload}: {_describe(best, axes)}"
    if close := [row for row in rows if row is not best and not _clearly_slower(row, best)]:
        yield f"  Its interval is not apart from those of {len(close)} other configs."
    for limit, (words, unit) in _LIMITS.items():
        steps = ladder(rows, limit)
        for above, row in pairwise(steps):
            yield f"  With {words} under {above[limit]:.4g} {unit}: {_describe(row, axes)}"


def _clearly_slower(row: Row, best: Row) -> bool:
    high, low = row.get("tokens_per_s__high"), best.get("tokens_per_s__low")
    return high is not None and low is not None and high < low


def _describe(row: Row, axes: Sequence[str]) -> str:
    facts = [f"{row['samples_per_s']:,.0f} samples/s", f"p99 {row['p99_ms']:.4g} ms"]
    if row.get("memory_peak_gb") is not None:
        facts.append(f"{row['memory_peak_gb']:.4g} GiB")
    if row.get("logits_relative_error") is not None:
        facts.append(f"logits off by {row['logits_relative_error']:.2%}")
    if "partly" in (row.get("compiled") or ""):
        facts.append("only partly compiled")
    return f"{_label(row, axes)} ({', '.join(facts)})"


def _varying(rows: Sequence[Row], axes: Sequence[str]) -> list[str]:
    return [axis for axis in axes if len({row[axis] for row in rows}) > 1]


def _label(row: Row, axes: Sequence[str]) -> str:
    return " ".join(f"{axis}={row[axis]}" for axis in axes)
