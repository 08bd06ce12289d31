"""Calling the sweep's `derive`: on the whole run, on a race's first repeats, and on each repeat alone.

A row of one repeat has no intervals, and has a `speedup` only if the objective is measured. A derived
objective or cost is the mean of what those rows give. If `derive` takes the run, or fails on such a row, each
config gets one value, and no difference in it is proven.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import cache

from orchestrator.analysis.run import Run
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row, metric_column
from orchestrator.model.trial import Derived, History
from orchestrator.model.values import is_number
from orchestrator.plan.definition import SweepDefinition
from orchestrator.results.cases import CaseView, process_id
from orchestrator.results.state import RunState, good
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.results import results_table
from orchestrator.trial.outcome import scalar


class Deriver:
    """Keeps `history.derived` of a state up to date, for a sweep that has a `derive`."""

    def __init__(
        self, sweep: SweepDefinition, folder: Folder, state: RunState, notice: Callable[[str], None]
    ) -> None:
        assert sweep.derive
        self._derive, self._folder, self._state, self._notice = sweep.derive, folder, state, cache(notice)
        self._view, self._changes_seen = CaseView(state), 0
        self._partners: dict[str, str | None] = {}  # by trial: its baseline's, when it was derived
        self._takes_the_run, self._fault = False, "it gives no number for a single repeat"
        try:
            inspect.signature(sweep.derive).bind({})
        except TypeError:
            self._takes_the_run, self._fault = True, "it takes the run, and so may read any repeat"
        state.history.derived.compute = self._for_race
        self.catch_up()

    def catch_up(self) -> None:
        """Derive the objective and the costs of the new trials, and of those whose baseline is new."""
        plan, judged = self._state.plan, self._view.current()
        changed = {*self._state.changes[self._changes_seen :]}
        changed |= {key for base in changed for key in plan.workloads.get(base, ())}
        ranked, due = judged.plan.question.ranked, defaultdict(list)
        for process in changed & plan.configs.keys():
            for key in [process] if judged is self._state else self._view.keys_of(process):
                baseline = good(judged.ended(judged.plan.workload_of(key)))
                for repeat, trial in good(judged.ended(key)).items():
                    partner = baseline[repeat].id if repeat in baseline else None
                    if self._partners.get(trial.id, "") != partner:
                        self._partners[trial.id] = partner
                        due[repeat].append(judged.history.trials[trial.id])
        for repeat, trials in due.items():
            keys = [t.key for t in trials if any(t.value(name) is None for name in ranked)]
            found = self._for_repeat(judged, keys, repeat) if keys and not self._takes_the_run else {}
            for trial in trials:
                given = found.get(trial.key, {})
                values = {n: given[n] for n in ranked if is_number(given.get(n)) and trial.value(n) is None}
                if values != judged.history.derived.values.get(trial.id, {}):
                    judged.history.derived.add(trial.id, values)
                    self._state.take_derived(self._state.history.trials[process_id(trial.id)])
        self._changes_seen = len(self._state.changes)

    def results(self) -> RunData:
        """Return the run's results, with all derived columns."""
        judged = self._view.current()
        plain = RunData(self._folder, judged.plan, tables.build(judged))
        try:
            more = self._of_estimates(judged, plain, plain.plan.configs)
            results = results_table(plain.plan, [{**one.values, **more[one.key]} for one in plain.results])
        except Exception as error:
            self._notice(f"The sweep's derive= failed, so its columns are missing: {error!r}")
            return plain
        for name in plain.plan.question.ranked:
            if any(is_number(more[r.key].get(name)) and r.number(name) is None for r in plain.results):
                self._notice(f"{name} from derive= has no interval or verdict: {self._fault}.")
        return RunData(self._folder, plain.plan, plain.tables._replace(results=results))

    def _for_repeat(self, judged: RunState, keys: list[str], repeat: int) -> dict[str, Row]:
        part, found = self._part(judged, keys, lambda key: [repeat], Derived()), {}
        for key in keys:
            try:
                found[key] = self._columns(part, key)
            except Exception as error:  # it may only lack its baseline, which is yet to run
                self._fault = f"on a single repeat it fails with {error!r}"
        return found

    def _for_race(self, judged: RunState, keys: list[str], rounds: int) -> dict[str, Row]:
        among = judged.plan.configs if self._takes_the_run else keys
        try:
            early = self._part(
                judged,
                among,
                lambda key: {*range(rounds), *judged.early(key, rounds)},
                judged.history.derived,
            )
            return self._of_estimates(judged, early, keys)
        except Exception as error:
            self._notice(f"The sweep's derive= failed, so the race goes without its columns: {error!r}")
            return {key: {} for key in keys}

    def _part(
        self,
        judged: RunState,
        keys: Iterable[str],
        repeats: Callable[[str], Container[int]],
        derived: Derived,
    ) -> RunData:
        """Return the results that these repeats alone give, for these configs and their baselines."""
        plan, history = judged.plan, judged.history
        configs = {one: plan.configs[one] for key in keys for one in (key, plan.pairs.get(key, key))}
        baselines = {key: plan.baselines[key] for key in configs if key in plan.baselines}
        policy = replace(plan.policy, race=False, repeats=1, screens=True)
        plan = replace(plan, configs=configs, baselines=baselines, policy=policy)
        ids = [t.id for key in configs for t in judged.ended(key).values() if t.repeat in repeats(key)]
        part = History({one: history.trials[one] for one in ids}, derived=derived)
        part.checks = {one: history.checks[one] for one in ids if one in history.checks}
        return RunData(self._folder, plan, tables.build(RunState(plan, part)))

    def _of_estimates(self, judged: RunState, run_data: RunData, keys: Iterable[str]) -> dict[str, Row]:
        """Return each config's columns, without those that are estimated from their values by repeat."""
        found = {}
        for key in keys:
            own = {name for trial in judged.ended(key).values() for name in judged.derived_of(trial)}
            found[key] = {name: v for name, v in self._columns(run_data, key).items() if name not in own}
        return found

    def _columns(self, run_data: RunData, key: str) -> Row:
        """Return what `derive` adds to a config's row. One without results gets nothing."""
        result, run = run_data.space.by_id[key].result, [Run(run_data)] if self._takes_the_run else []
        more = self._derive(dict(result.values), *run) if result.repeats > result.failed_repeats else {}
        return {metric_column(name, run_data.plan.axes): scalar(value) for name, value in more.items()}
