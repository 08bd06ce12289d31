"""A run folder, read: its plan, its tables, and the views of them that analyses need."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc
from typing_extensions import Self

from orchestrator.analysis.space import Space
from orchestrator.analysis.words import plural
from orchestrator.errors import BadInput, unknown
from orchestrator.model import constraint
from orchestrator.model.columns import RATES, SERVER_URL, Row, is_metric
from orchestrator.model.config import grouped
from orchestrator.model.plan import Plan
from orchestrator.model.question import Objective
from orchestrator.model.status import Status
from orchestrator.model.values import is_number
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.results.race import FRESH_REPEATS
from orchestrator.results.ranking import Repeats
from orchestrator.results.state import RunState
from orchestrator.stats.difference import Series
from orchestrator.store import journal, tables
from orchestrator.store.columns import kinds
from orchestrator.store.folder import Folder
from orchestrator.store.results import from_row
from orchestrator.store.tables import Tables

ENVIRONMENT = ("gpu__name", "cpu__name", "trial__device", "trial__start", "trial__code", "cpu__threads")


def libraries(texts: Iterable[str | None]) -> dict[str, set[str]]:
    """Return the versions of each library, from values of `trial__versions`."""
    found = defaultdict(set)
    for text in filter(None, texts):
        for name, version in json.loads(text).items():
            found[name].add(version)
    return dict(found)


@dataclass
class RunData:
    folder: Folder
    plan: Plan
    tables: Tables
    summary: str | None = None  # the study's own closing words
    finished: bool = True  # False while the sweep runs, and after it was killed

    @classmethod
    def read(cls, folder: Folder) -> Self:
        plan = folder.read_plan()
        found = tables.read(folder)
        judged = (tables.judged_plan(folder, found) if found else None) or plan
        if found and judged.configs.keys() == set(found.results["config__id"].to_pylist()):
            summary = folder.summary.read_text("utf-8") if folder.summary.exists() else None
            return cls(folder, judged, found, summary)
        history, _ = journal.read(folder.journal)
        return cls(folder, *tables.judge(RunState(plan, history)), finished=False)

    @cached_property
    def results(self) -> list[ConfigResult]:
        """Each config's result, in the grid's order."""
        return [from_row(self.plan, row) for row in self.tables.results.to_pylist()]

    @cached_property
    def space(self) -> Space:
        return Space(self.plan, self.results, self.plan.question.each)

    def matching(self, where: str | None) -> list[ConfigResult]:
        """Return the results that meet a constraint. Raise `BadInput` if it cannot be evaluated."""
        if not where:
            return self.results
        wanted = constraint.parse(where, columns=self.kinds)
        wanted.check(self.kinds)
        return [result for result in self.results if not wanted.why_not(result.values)]

    @cached_property
    def kinds(self) -> dict[str, type]:
        """The type of each column of the results."""
        return kinds(self.tables.results.schema)

    @cached_property
    def numeric(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind is float]

    @cached_property
    def metrics(self) -> list[str]:
        """The columns that the task or the sweep made."""
        return [name for name in self.kinds if is_metric(name, self.plan.axes)]

    def first_metrics(self, most: int, without: Sequence[str] = ()) -> list[str]:
        """Return the metrics to show if the sweep names none: the first few, and every timing's rates."""
        names = [name for name in self.metrics if name not in without]
        rates = [name for name in names if name.endswith(RATES)]
        return [name for name in names if name not in rates][:most] + rates

    @cached_property
    def leading_metrics(self) -> list[str]:
        """The numeric metrics, starting with those that the sweep cares most about."""
        own = [self.plan.question.objective.metric] if self.plan.question.objective else []
        names = dict.fromkeys([*own, *self.plan.show, *self.plan.question.costs, *self.metrics])
        return [name for name in names if name in self.numeric]

    def objective(self, minimize: str | None = None, maximize: str | None = None) -> Objective:
        """Return the objective that is asked for, or else the sweep's own."""
        if minimize and maximize:
            raise BadInput("give one metric, either to minimize or to maximize")
        metric = minimize or maximize
        objective = Objective(metric, bool(maximize)) if metric else self.plan.question.objective
        if not objective:
            raise BadInput("this sweep names no metric to minimize or maximize; give one")
        if objective.metric not in self.numeric:
            raise unknown("numeric column", objective.metric, [n for n in self.numeric if "__" not in n])
        return objective

    @cached_property
    def counted_trials(self) -> pa.Table:
        """The trials that the results rest on, failed ones included."""
        trials = self.tables.trials
        is_ours = pc.is_in(trials["config__id"], pa.array(list(self.plan.configs), pa.string()))
        return trials.filter(pc.and_(is_ours, pc.is_null(trials["trial__excluded"])))

    @cached_property
    def _good_trials(self) -> pa.Table:
        return self.counted_trials.filter(pc.equal(self.counted_trials["status"], Status.OK.value))

    def counted(self, *columns: str) -> list[Row]:
        """Return the config's id and these columns, for each trial behind the results."""
        wanted = {"config__id", *columns}.intersection(self._good_trials.column_names)
        return self._good_trials.select(list(wanted)).to_pylist()

    @cached_property
    def repeats(self) -> Repeats:
        """Each metric in each process."""

        @cache
        def values(metric: str) -> dict[str, Series]:
            found: dict[str, dict[int, float]] = defaultdict(dict)
            for row in self.counted("trial__repeat", metric):
                if is_number(row.get(metric)):
                    found[row["config__id"]][row["trial__repeat"]] = row[metric]
            return dict(found)

        blocks: dict[str, dict[int, str]] = defaultdict(dict)
        for row in self.counted("trial__repeat", "trial__block"):
            blocks[row["config__id"]][row["trial__repeat"]] = row["trial__block"]
        return Repeats(values, dict(blocks))

    def whole_series(self, metric: str) -> dict[str, list[float]]:
        """Return the values behind each config's estimate, if it gave the metric in every repeat."""
        found = {}
        for key, series in self.repeats.values(metric).items():
            if len(series) == len(self.repeats.blocks[key]):
                values = [series[repeat] for repeat in sorted(series)]
                has_won = self.space.by_id[key].result.role is RaceRole.WINNER
                found[key] = values[-FRESH_REPEATS:] if has_won else values
        return found

    @cached_property
    def environment(self) -> dict[str, set[str]]:
        """The hardware, the code and the versions behind the results."""
        rows = self.counted(*ENVIRONMENT, "trial__versions")
        found = {name: values for name in ENVIRONMENT if (values := {row[name] for row in rows if row[name]})}
        return found | libraries({row["trial__versions"] for row in rows})

    @cached_property
    def server_urls(self) -> list[str]:
        """Those of the servers that already ran, which all repeats shared."""
        trials = self.tables.trials
        urls = trials[SERVER_URL].to_pylist() if SERVER_URL in trials.column_names else []
        return list(dict.fromkeys(filter(None, urls)))

    def mixed_libraries(self) -> list[str]:
        """Return the libraries whose version differs between the repeats of one config."""
        by_config = grouped(self.counted("trial__versions"), lambda row: row["config__id"])
        texts = {frozenset(row["trial__versions"] for row in rows) for rows in by_config.values()}
        return sorted({name for own in texts for name, found in libraries(own).items() if len(found) > 1})

    def failure_logs(self) -> dict[str, str]:
        """Return the log of each config's failure, relative to the folder."""
        rows = self.counted_trials.select(["config__id", "status", "trial__log"]).to_pylist()
        return {row["config__id"]: row["trial__log"] for row in rows if Status(row["status"]).is_failure}

    def tally(self) -> str:
        """Return "8 configs (7 ok, 1 oom), 22 trials"."""
        statuses = Counter(result.status for result in self.results)
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        trials = plural(self.tables.trials.num_rows, "trial")
        return f"{plural(len(self.results), 'config')} ({counts}), {trials}"
