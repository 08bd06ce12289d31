"""`Run`: a run folder's results in Python."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from orchestrator.analysis import effects, ranking
from orchestrator.analysis.compare import compare
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.columns import Row
from orchestrator.store.folder import Folder


class Run:
    """`results`, `trials` and `samples` are pyarrow tables. The methods give lists of dicts, and their
    `where` is a constraint such as "memory_peak_gb<40 and dtype==bf16"."""

    def __init__(self, source: str | os.PathLike[str] | RunData) -> None:
        self._run_data = source if isinstance(source, RunData) else RunData.read(Folder(source))
        self.path: Path = self._run_data.folder.path
        self.results: pa.Table = self._run_data.tables.results
        self.trials: pa.Table = self._run_data.tables.trials
        self.samples: pa.Table = self._run_data.tables.samples

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.results.num_rows} configs, {self.trials.num_rows} trials>"

    def rows(self, where: str | None = None) -> list[Row]:
        """The rows of `results`."""
        return self._run_data.rows(where)

    def best(
        self, where: str | None = None, *, minimize: str | None = None, maximize: str | None = None
    ) -> list[Row]:
        """The best config, followed by those that cannot be told from it."""
        run_data = self._run_data
        objective = run_data.objective(minimize, maximize)
        repeats = run_data.repeats(objective.metric)
        return ranking.best(run_data.rows(where, "ok"), objective, repeats, run_data.plan.policy.sequential)

    def pareto(
        self, where: str | None = None, *, minimize: Sequence[str] = (), maximize: Sequence[str] = ()
    ) -> list[Row]:
        """The configs that no other beats in one of these metrics without losing in another."""
        less, more = ([names] if isinstance(names, str) else names for names in (minimize, maximize))
        goals = [self._run_data.objective(minimize=name) for name in less]
        goals += [self._run_data.objective(maximize=name) for name in more]
        if not goals:
            raise BadInput("a Pareto front needs metrics to minimize or maximize")
        return ranking.pareto(self._run_data.rows(where, "ok"), goals)

    def slower(self, where: str | None = None) -> list[Row]:
        """Every variant that is slower than its baseline, the worst first."""
        return effects.slower(self._run_data.rows(where, "ok"))

    def by_axis(self, where: str | None = None) -> list[Row]:
        """The share of beneficial cases and the geometric mean speedup, for each value of each axis."""
        return effects.by_axis(self._run_data.rows(where, "ok"), self._run_data.plan.varying)

    def compare(self, old: "Run", *, minimize: str | None = None, maximize: str | None = None) -> list[Row]:
        """This run against an older one: a row for each config of either, with `speedup` and `verdict`."""
        return compare(old._run_data, self._run_data, minimize, maximize)
