"""`Run`: a run folder's results in Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from orchestrator.analysis import conclude, effects
from orchestrator.analysis.compare import compare
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput, unknown
from orchestrator.model.columns import Row
from orchestrator.model.question import directions
from orchestrator.model.status import Status
from orchestrator.model.task import as_list
from orchestrator.plan.python_words import called_from_python
from orchestrator.results.config_result import ConfigResult
from orchestrator.store.folder import Folder
from orchestrator.store.samples import flat


class Run:
    """A run's results.

    `results`, `trials` and `samples` are pyarrow tables. Each method's `where` is a constraint such as
    "memory_peak_gb<40 and dtype==bf16".
    """

    def __init__(self, source: str | os.PathLike[str] | RunData) -> None:
        self._data = source if isinstance(source, RunData) else RunData.read(Folder(source))
        self.path: Path = self._data.folder.path
        self.results: pa.Table = self._data.tables.results
        self.trials: pa.Table = self._data.tables.trials

    @cached_property
    def samples(self) -> pa.Table:
        return flat(self._data.tables.samples)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.results.num_rows} configs, {self.trials.num_rows} trials>"

    def conclusion(
        self,
        where: str | None = None,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        costs: Mapping[str, str] | None = None,
        each: Sequence[str] | None = None,
    ) -> Conclusion:
        """Return the answer: each workload's winner, its ties, the disqualified and the front.

        It honours the sweep's `require` and a stored `--where`. Each argument takes the place of the sweep's
        own. `each` names the axes that make a workload. Without it, that is what a config shares with its
        baseline, and `where`, `minimize` and `maximize` also ask for the best of all workloads.
        """
        self._data.matching(where)
        objective = self._data.objective(minimize, maximize) if minimize or maximize else None
        axes = None if each is None else as_list(each)
        for axis in axes or ():
            if axis not in self._data.plan.axes:
                raise unknown("axis", axis, self._data.plan.axes)
        wanted_costs = None if costs is None else directions(costs)
        conclusion = conclude.conclude(self._data, objective, where, wanted_costs, axes)
        opening = "" if self._data.finished else "Provisional: "
        return replace(conclusion, words=opening + str(describe(conclusion, self._data)))

    def rows(self, where: str | None = None) -> list[Row]:
        """Return the rows of `results`."""
        return as_rows(self._data.matching(where))

    def best(
        self, where: str | None = None, *, minimize: str | None = None, maximize: str | None = None
    ) -> list[Row]:
        """Return the best config, followed by its ties. If the sweep has `each`, that for every workload."""
        return as_rows(conclude.best(self._data, self._data.objective(minimize, maximize), where))

    def winners(self, where: str | None = None) -> list[Row]:
        """Return the row of each workload's winner, without its ties. A workload with no winner has none."""
        conclusion = self.conclusion(where)
        if conclusion.problem:
            raise BadInput(conclusion.problem)
        return as_rows(conclusion.winners)

    def pareto(
        self, where: str | None = None, *, minimize: Sequence[str] = (), maximize: Sequence[str] = ()
    ) -> list[Row]:
        """Return the configs that no other beats in one of these metrics without losing in another."""
        goals = [self._data.objective(minimize=name) for name in as_list(minimize)]
        goals += [self._data.objective(maximize=name) for name in as_list(maximize)]
        if not goals:
            raise BadInput("a Pareto front needs metrics to minimize or maximize")
        return as_rows(conclude.fronts(self._data, where, goals))

    def slower(self, where: str | None = None) -> list[Row]:
        """Return every variant that is slower than its baseline, the worst first."""
        return as_rows(effects.slower(self._ok(where)))

    def by_axis(self, where: str | None = None) -> list[Row]:
        """Return the beneficial share and the geometric mean speedup, for each value of each axis."""
        return effects.by_axis(self._ok(where), self._data.plan.varying)

    @called_from_python()
    def compare(
        self,
        old: "Run",
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        ignore: Sequence[str] = (),
    ) -> list[Row]:
        """Return a row for each config of this run or an older one, with `speedup` and `verdict`.

        Configs are matched by their values, whatever the axes in `ignore` say.
        """
        changes = compare(old._data, self._data, minimize, maximize, ignore=as_list(ignore))
        return [change.as_row() for change in changes]

    def _ok(self, where: str | None) -> list[ConfigResult]:
        return [result for result in self._data.matching(where) if result.status is Status.OK]


def as_rows(results: Iterable[ConfigResult]) -> list[Row]:
    return [dict(result.values) for result in results]
