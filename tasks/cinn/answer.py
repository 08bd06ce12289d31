"""The study's closing table: each mode's speedup, its cost to compile, and whether it learns the same."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from tasks.cinn.comparison import MEASURED, Row, against_eager
from tasks.cinn.config import Config

MODES = ("eager", "static", "cinn")
HEADINGS = ("mode", "step ms", "speedup", "verdict", "compile s", "pays at step", "CINN kernels", "loss gap")


def summary(run: Any) -> str:
    rows = [row | against_eager(row, run) for row in run.rows()]
    axes = [f.name for f in fields(Config) if f.name != "mode" and len({row[f.name] for row in rows}) > 1]
    groups = defaultdict(list)
    for row in rows:
        groups[" ".join([row["model"], *(f"{a}={row[a]}" for a in axes if a != "model")])].append(row)
    cells: list[Sequence[str] | str] = [HEADINGS]
    notes: list[str] = []
    for name, group in groups.items():
        group.sort(key=lambda row: MODES.index(row["mode"]))
        cells += [name, *map(_cells, group)]
        notes += _notes(name, group)
    return "\n".join([*_aligned(cells), *([""] if notes else []), *notes])


def _cells(row: Row) -> Sequence[str]:
    if row["status"] not in MEASURED:
        return [row["mode"], "", "", row["status"], "", "", "", ""]
    compiled = row["mode"] != "eager"
    pays = row["break_even_step"] or {"slower": "never", "same": "unclear", "unclear": "unclear"}.get(
        row["verdict"], ""
    )
    return [
        row["mode"],
        f"{row['mean_ms']:.2f}",
        "" if row["speedup"] is None else f"{row['speedup']:.2f}×",
        "wrong" if row["status"] == "wrong" else row["verdict"] or "",
        f"{row['compile_s']:.1f}" if compiled else "",
        str(pays),
        f"{row['cinn_kernels']:g}" if compiled else "",
        "" if row["loss_gap"] is None else f"{row['loss_gap']:.2g}",
    ]


def _aligned(lines: Sequence[Sequence[str] | str]) -> Iterator[str]:
    """A line that is one text is a heading."""
    widths = [
        max(map(len, column)) for column in zip(*(x for x in lines if not isinstance(x, str)), strict=True)
    ]
    for line in lines:
        if isinstance(line, str):
            yield line
        else:
            rest = (cell.rjust(width) for cell, width in zip(line[1:], widths[1:], strict=True))
            yield "  ".join(["", line[0].ljust(widths[0]), *rest]).rstrip()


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
