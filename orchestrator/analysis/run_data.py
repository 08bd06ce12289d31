"""A run folder, read: its plan, its tables, and the views of them that analyses need."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from typing_extensions import Self

from orchestrator.analysis import where
from orchestrator.analysis.space import Space
from orchestrator.errors import BadInput, unknown
from orchestrator.model.columns import Row, is_metric
from orchestrator.model.plan import Objective, Plan
from orchestrator.results.state import RunState
from orchestrator.store import journal, tables
from orchestrator.store.folder import Folder
from orchestrator.store.results import result_rows
from orchestrator.store.tables import Tables

ENVIRONMENT = ("gpu__name", "cpu__name", "trial__device", "trial__start", "trial__code", "cpu__threads")


@dataclass
class RunData:
    folder: Folder
    plan: Plan
    tables: Tables
    summary: str | None  # the study's own closing words
    finished: bool = True  # False while the sweep runs, and after it was killed

    @classmethod
    def read(cls, folder: Folder) -> Self:
        plan = folder.read_plan()
        if found := tables.read(folder):
            return cls(
                folder, plan, found, folder.summary.read_text("utf-8") if folder.summary.exists() else None
            )
        state = RunState(plan, journal.read(folder.journal)[0])  # still running, or killed
        return cls(folder, plan, tables.build(state, result_rows(state)), None, finished=False)

    @cached_property
    def _rows(self) -> list[Row]:
        return self.tables.results.to_pylist()

    @cached_property
    def space(self) -> Space:
        return Space(self.plan, self._rows)

    def rows(self, constraint: str | None = None, status: str | None = None) -> list[Row]:
        rows = (
            filter(where.parse(constraint, self.tables.results.schema), self._rows)
            if constraint
            else self._rows
        )
        return [dict(row) for row in rows if status in (None, row["status"])]

    @cached_property
    def numeric(self) -> list[str]:
        return [
            field.name for field in self.tables.results.schema if field.type in (pa.float64(), pa.int64())
        ]

    def objective(self, minimize: str | None = None, maximize: str | None = None) -> Objective:
        """The one that is asked for, or else the sweep's own."""
        if minimize and maximize:
            raise BadInput("give one metric, either to minimize or to maximize")
        metric = minimize or maximize
        objective = Objective(metric, bool(maximize)) if metric else self.plan.objective
        if not objective:
            raise BadInput("this sweep names no metric to minimize or maximize; give one")
        if objective.metric not in self.numeric:
            raise unknown(
                "numeric column", objective.metric, [name for name in self.numeric if "__" not in name]
            )
        return objective

    def counted(self, *columns: str) -> list[Row]:
        """These columns of the trials behind the results."""
        wanted = {"config__id", "status", "trial__excluded", *columns}
        rows = self.tables.trials.select(
            list(wanted.intersection(self.tables.trials.column_names))
        ).to_pylist()
        ours = (row for row in rows if row["config__id"] in self.plan.configs)
        return [row for row in ours if row["status"] == "ok" and not row["trial__excluded"]]

    def repeats(self, metric: str) -> dict[str, list[float]]:
        """The metric in each process, by config."""
        values = defaultdict(list)
        for row in self.counted(metric):
            if row.get(metric) is not None:
                values[row["config__id"]].append(row[metric])
        return values

    @cached_property
    def environment(self) -> dict[str, set[str]]:
        """The hardware, the code and the versions behind the results."""
        rows = self.counted(*ENVIRONMENT, "trial__versions")
        found = defaultdict(set, {name: {row[name] for row in rows if row[name]} for name in ENVIRONMENT})
        for versions in {row["trial__versions"] for row in rows}:
            for name, version in json.loads(versions or "{}").items():
                found[name].add(version)
        return {name: values for name, values in found.items() if values}

    def mixed(self) -> list[str]:
        """The libraries whose version differs between the repeats of one config."""
        texts = defaultdict(set)
        for row in self.counted("trial__versions"):
            texts[row["config__id"]].add(row["trial__versions"] or "{}")
        found: set[str] = set()
        for several in {frozenset(versions) for versions in texts.values() if len(versions) > 1}:
            pairs = {pair for text in several for pair in json.loads(text).items()}
            found |= {name for name, count in Counter(name for name, _ in pairs).items() if count > 1}
        return sorted(found)

    @cached_property
    def metrics(self) -> list[str]:
        """The columns that the task or the sweep made."""
        return [name for name in self.tables.results.column_names if is_metric(name, self.plan.axes)]

    def failure_logs(self) -> dict[str, str]:
        """The log of each config's failure, relative to the folder."""
        rows = self.tables.trials.select(
            ["config__id", "status", "trial__excluded", "trial__log"]
        ).to_pylist()
        failed = (row for row in rows if row["status"] != "ok" and not row["trial__excluded"])
        return {row["config__id"]: row["trial__log"] for row in failed}
