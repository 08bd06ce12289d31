"""The study's closing table: each mode's speedup, its cost to compile, and whether it learns the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from tasks.cinn.comparison import MEASURED, Row, against_eager
from tasks.cinn.config import Config
from tasks.common.tables import figure, paragraphs, table, varying

MODES = ("eager", "static", "cinn")


def summary(run: Any) -> str:
    rows = [row | against_eager(row, run) for row in run.rows()]
    axes = varying(rows, (field.name for field in fields(Config) if field.name not in ("mode", "model")))
    groups = defaultdict(list)
    for row in rows:
        groups[" ".join([row["model"], *(f"{axis}={row[axis]}" for axis in axes)])].append(row)
    tables, notes = [], []
    for name, group in groups.items():
        group.sort(key=lambda row: MODES.index(row["mode"]))
        tables.append(table(name, list(map(_cells, group))))
        notes += list(_notes(name, group))
    return paragraphs([*tables, *notes])


def _cells(row: Row) -> dict[str, Any]:
    if row["status"] not in MEASURED:
        return {"mode": row["mode"], "step ms": None, "speedup": None, "verdict": row["status"]}
    compiled = row["mode"] != "eager"
    never = {"slower": "never", "same": "unclear", "unclear": "unclear"}.get(row["verdict"])
    return {
        "mode": row["mode"],
        "step ms": f"{row['mean_ms']:.2f}",
        "speedup": None if row["speedup"] is None else f"{row['speedup']:.2f}×",
        "verdict": "wrong" if row["status"] == "wrong" else row["verdict"],
        "compile s": f"{row['compile_s']:.1f}" if compiled else None,
        "pays at step": row["break_even_step"] or never,
        "CINN kernels": f"{row['cinn_kernels']:g}" if compiled else None,
        "loss gap": figure(row["loss_gap"], ".2g"),
    }


def _notes(name: str, group: Sequence[Row]) -> Iterator[str]:
    for row in group:
        if row["losses_agree"] is False and row["status"] == "ok":  # the engine has reported a wrong one
            who = "eager's repeats differ" if row["mode"] == "eager" else f"{row['mode']} differs from eager"
            yield (
                f"Warning: {name}: in the loss at step {row['loss_gap_step']}, {who} by "
                f"{row['loss_gap']:.2g}, which is past loss_tolerance={row['loss_tolerance']:g}."
            )
    for note in dict.fromkeys(
        row["loss_note"] for row in group if row["loss_note"] and row["mode"] != "eager"
    ):
        yield f"{name}: the losses were not compared, as {note}."
