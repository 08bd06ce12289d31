"""The retrieval scores, for the end of a run. The driver imports this: no torch here."""

from collections import defaultdict
from typing import Any

from tasks.common.tables import Row, paragraphs, table, varying
from tasks.kv.retrieval.cases import TASKS

_WORKLOAD_AXES = ("model", "input_len", "num_images", "engine", "dtype", "prompts", "quality_prompts")
_METHOD_AXES = ("compression_factor", "kv_budget", "checkpoint", "compression_mode")


def retrieval_summary(run: Any) -> str:
    """Return each method's scores with their intervals, and the tasks that the uncompressed model fails."""
    rows = [row for row in run.rows() if row.get("retrieval_cases")]
    if not rows:
        return ""
    workload_axes = varying(rows, _WORKLOAD_AXES)
    method_axes = varying([row for row in rows if row["method"] != "none"], _METHOD_AXES)
    workloads = defaultdict(list)
    for row in rows:
        cases = f"{row['retrieval_cases']:.0f} cases of each task"
        workloads[f"Retrieval{_settings(row, workload_axes)}, with 95% intervals from {cases}"].append(row)
    parts = []
    for title, own in workloads.items():
        # Quality does not depend on the batch's size, so those rows repeat each other.
        distinct = {tuple(cells.items()): cells for cells in (_scores(row, method_axes) for row in own)}
        parts.append(table(title, list(distinct.values())))
        notes = dict.fromkeys(row["retrieval_note"] for row in own if row["retrieval_note"])
        parts += [f"Here {note}, which is not scored." for note in notes]
    return paragraphs(parts)


def _scores(row: Row, axes: list[str]) -> Row:
    cells = {"method": "none" if row["method"] == "none" else row["method"] + _settings(row, axes)}
    for task in TASKS:
        score, low, high = (row[f"{task}_score{end}"] for end in ("", "_low", "_high"))
        if score is not None:
            cells[task] = f"{score:.0%} ({100 * low:.0f}–{100 * high:.0f})"
    return cells if len(cells) > 1 else cells | {"score": "none"}


def _settings(row: Row, axes: list[str]) -> str:
    return "".join(f" {axis}={row[axis]}" for axis in axes if row[axis] is not None)
