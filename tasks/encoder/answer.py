"""What to deploy: for each workload the best config, and the best under each latency and memory limit."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tasks.common.tables import Row, figure, paragraphs, table, values, varying

# What the user's application fixes. Every other axis is a choice, the batch size too.
_WORKLOAD = ("model", "texts", "text_column", "max_texts", "step", "seq_len")
_CHOICES = ("batch_size", "dtype", "mode", "attention", "padding", "pad_multiple")
_LIMITS = {"p99_ms": ("p99", "ms"), "memory_peak_gb": ("a peak", "GiB")}


def summary(run: Any) -> str:
    """Return the advice for each workload. The engine's conclusion picks every config that it names."""
    rows = run.rows("status==ok")
    workload_axes = varying(rows, _WORKLOAD) or ["seq_len"]
    choices = varying(rows, _CHOICES) or _CHOICES[:3]
    by_limit = {}
    for limit in _LIMITS:
        conclusion = run.conclusion(maximize="tokens_per_s", each=_WORKLOAD, costs={limit: "lower"})
        by_limit[limit] = conclusion.workloads
    tables = []
    for standings in zip(*by_limit.values(), strict=True):
        if winner := standings[0].winner:
            name = " ".join(f"{axis}={winner.values[axis]}" for axis in workload_axes)
            advice = _advice(dict(zip(_LIMITS, standings, strict=True)), choices)
            tables.append(table(f"What to deploy for {name}", list(advice)))
    return paragraphs(tables)


def ladder(front: Sequence[Row], limit: str) -> list[Row]:
    """Return the configs of a front, the fastest first, that each meet a tighter limit than the last."""
    steps: list[Row] = []
    for row in front:
        if row.get(limit) is not None and (not steps or row[limit] < steps[-1][limit]):
            steps.append(row)
    return steps


def _advice(by_limit: Mapping[str, Any], choices: Sequence[str]) -> Iterator[Row]:
    standing = next(iter(by_limit.values()))
    best = standing.winner.values
    yield _cells("best", best, choices)
    for tie in standing.ties:
        yield _cells("not shown to differ", tie.values, choices)
    for limit, (words, unit) in _LIMITS.items():
        front = [best, *(result.values for result in by_limit[limit].front)]
        for above, row in pairwise(ladder(front, limit)):
            yield _cells(f"best with {words} under {above[limit]:.4g} {unit}", row, choices)


def _cells(choice: str, row: Row, axes: Sequence[str]) -> Row:
    return {
        "choice": choice,
        **values(row, axes),
        "samples/s": f"{row['samples_per_s']:,.0f}",
        "p99 ms": f"{row['p99_ms']:.4g}",
        "peak GiB": figure(row.get("memory_peak_gb"), ".4g"),
        "logits off by": figure(row.get("logits_relative_error"), ".2%"),
        "compiled": "only partly" if "partly" in (row.get("compiled") or "") else None,
    }
