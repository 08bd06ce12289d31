"""Two runs side by side."""

from collections.abc import Sequence

from rich.console import Console

from orchestrator.analysis import formats
from orchestrator.analysis.changes import MetricWords
from orchestrator.analysis.compare import Change, differences
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, number, plural
from orchestrator.model.config import label
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.terminal import columns
from orchestrator.terminal.formats import comment
from orchestrator.terminal.table import Column, print_table
from orchestrator.terminal.text import say, say_wrapped


class Comparison:
    def __init__(self, old: RunData, new: RunData, changes: Sequence[Change]) -> None:
        self._old, self._new, self._changes = old, new, changes
        self._matched = [change for change in changes if change.old and change.new]
        axes = dict.fromkeys([*old.plan.axes, *new.plan.axes])
        self._axes = [name for name in axes if len({repr(c.shown.get(name)) for c in changes}) > 1]
        self._words = MetricWords(new.plan, changes[0].objective)
        self._title = (
            f"{changes[0].objective.metric}: {old.folder.path} (old) against {new.folder.path} (new)"
        )

    def show(self, out: Console) -> None:
        say(out, f"{self._title}\n", "bold")
        print_table(out, self._table())
        for title, lines in self._lists().items():
            say(out, f"\n{title}", "bold")
            say(out, "\n".join(lines))
        out.print()
        for line in self._answer():
            say_wrapped(out, line)

    def render(self, kind: str) -> str:
        """Return the comparison as JSON, CSV or Markdown."""
        rows = [change.as_row() for change in self._changes]
        names = list(dict.fromkeys(name for row in rows for name in row))
        if kind == "json":
            return formats.as_json(rows)
        if kind == "csv":
            return formats.as_csv([dict.fromkeys(names) | row for row in rows], names)
        lists = [f"{title}: {'; '.join(lines)}." for title, lines in self._lists().items()]
        return comment(self._answer(), [self._title, *lists], self._table())

    def _table(self) -> list[Column]:
        rows = [change.as_row() for change in self._matched]

        def cell(result: ConfigResult | None, metric: str) -> str:
            assert result
            return number(result.values.get(metric)) if result.status is Status.OK else str(result.status)

        return [
            *(columns.axis([change.shown for change in self._matched], name) for name in self._axes),
            Column("old", [cell(change.old, change.objective.metric) for change in self._matched]),
            Column("new", [cell(change.new, change.objective.metric) for change in self._matched]),
            columns.speedups(rows),
            columns.plain(rows, "verdict"),
            columns.plain(rows, "speedup__note", "note"),
        ]

    def _lists(self) -> dict[str, list[str]]:
        changed = differences(self._old, self._new)
        lists = {
            "Only in the old run": [label(c.shown, self._axes) for c in self._changes if not c.new],
            "Only in the new run": [label(c.shown, self._axes) for c in self._changes if not c.old],
            "What differs in the environments": [
                f"{name}: {was} → {now}" for name, (was, now) in changed.items()
            ],
        }
        return {title: lines for title, lines in lists.items() if lines}

    def _answer(self) -> list[str]:
        regressions = [change for change in self._matched if change.is_regression]
        undecided = [change for change in self._matched if change.is_undecided]
        counts = f"{plural(len(regressions), 'regression')} in {plural(len(self._matched), 'config')}"
        lines = [f"{counts}; {len(undecided)} undecided."]
        if regressions:
            lines.append(f"Worse now: {and_more([self._sentence(change) for change in regressions])}.")
        if undecided:
            undecided.sort(key=lambda change: (change.speedup and change.speedup.low) or 0)
            lines.append(
                f"Could not decide: {and_more([self._sentence(change) for change in undecided])}. "
                "More repeats in both runs would help."
            )
        return lines

    def _sentence(self, change: Change) -> str:
        assert change.old and change.new
        name = label(change.shown, self._axes)
        if change.speedup:
            return f"{name} {self._words.known(change.speedup)}"
        if change.note:
            return f"{name}: {change.note}"
        return f"{name} was {change.old.status}, and is {change.new.status}"
