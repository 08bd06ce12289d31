"""What to deploy: for each workload the best config, and the best under each latency and memory limit."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

Row = Mapping[str, Any]
# What the user's application fixes. Every other axis is a choice, the batch size too.
_WORKLOAD = ("model", "texts", "text_column", "max_texts", "step", "seq_len")
_CHOICES = ("batch_size", "dtype", "mode", "attention", "padding", "pad_multiple")
_LIMITS = {"p99_ms": ("a p99 latency", "ms"), "memory_peak_gb": ("a peak memory", "GiB")}


def summary(run: Any) -> str:
    """Return the advice for each workload. The engine's conclusion picks every config that it names."""
    rows = run.rows("status==ok")
    workload_axes = _varying(rows, _WORKLOAD) or ["seq_len"]
    choices = _varying(rows, _CHOICES) or _CHOICES[:3]
    by_limit = {}
    for limit in _LIMITS:
        conclusion = run.conclusion(maximize="tokens_per_s", each=_WORKLOAD, costs={limit: "lower"})
        by_limit[limit] = conclusion.workloads
    paragraphs = []
    for standings in zip(*by_limit.values(), strict=True):
        if standings[0].winner:
            lines = _advice(dict(zip(_LIMITS, standings, strict=True)), workload_axes, choices)
            paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def ladder(front: Sequence[Row], limit: str) -> list[Row]:
    """Return the configs of a front, the fastest first, that each meet a tighter limit than the last."""
    steps: list[Row] = []
    for row in front:
        if row.get(limit) is not None and (not steps or row[limit] < steps[-1][limit]):
            steps.append(row)
    return steps


def _advice(
    by_limit: Mapping[str, Any], workload_axes: Sequence[str], choices: Sequence[str]
) -> Iterator[str]:
    standing = next(iter(by_limit.values()))
    best = standing.winner.values
    yield f"Best for {_label(best, workload_axes)}: {_describe(best, choices)}"
    if standing.ties:
        yield f"  Tied with it: {'; '.join(_label(tie.values, choices) for tie in standing.ties)}"
    for limit, (words, unit) in _LIMITS.items():
        front = [best, *(result.values for result in by_limit[limit].front)]
        for above, row in pairwise(ladder(front, limit)):
            yield f"  With {words} under {above[limit]:.4g} {unit}: {_describe(row, choices)}"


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
