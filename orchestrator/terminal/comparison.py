"""Two runs side by side on the terminal."""

from collections.abc import Sequence

from rich.console import Console

from orchestrator.analysis.answer import plural, speedup
from orchestrator.analysis.compare import differences
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row
from orchestrator.model.config import label
from orchestrator.terminal.results import Column, axis, field, table
from orchestrator.terminal.text import say


def show(out: Console, old: RunData, new: RunData, rows: Sequence[Row]) -> None:
    axes = dict.fromkeys([*old.plan.axes, *new.plan.axes])
    varying = [name for name in axes if len({repr(row.get(name)) for row in rows}) > 1]
    matched = [row for row in rows if row["old__status"] and row["new__status"]]

    def side(name: str) -> Column:
        value = field(f"{name}__value")[1]
        return name, lambda row: value(row) if row[f"{name}__status"] == "ok" else row[f"{name}__status"]

    say(
        out,
        f"{rows[0]['compare__metric']}: {old.folder.path} (old) against {new.folder.path} (new)\n",
        "bold",
    )
    columns = [
        side("old"),
        side("new"),
        ("speedup", speedup),
        field("verdict"),
        field("speedup__note", "note"),
    ]
    table(out, matched, [*map(axis, varying), *columns], None)
    for name, other in (("old", "new"), ("new", "old")):
        if alone := [row for row in rows if not row[f"{other}__status"]]:
            say(out, f"\nOnly in the {name} run", "bold")
            say(out, "\n".join(label(row, varying) for row in alone))
    if changes := differences(old, new):
        say(out, "\nWhat differs in the environments", "bold")
        say(out, "\n".join(f"{name}: {was} → {now}" for name, (was, now) in changes.items()))
    regressions = sum(row["compare__regression"] for row in rows)
    undecided = sum(row["verdict"] in ("unclear", None) and not row["compare__regression"] for row in matched)
    say(
        out,
        f"\n{plural(regressions, 'regression')} in {plural(len(matched), 'config')}; {undecided} undecided.",
    )
