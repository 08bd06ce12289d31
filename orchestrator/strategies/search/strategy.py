"""`--search`: a plan that grows whenever a slot is free, until it has its number of configs.

Every config gets one screening while the search lasts, and the race follows. With `each`, the workloads share
the configs evenly, and one model.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.analysis.words import plural
from orchestrator.errors import BadInput
from orchestrator.model.config import Config, grouped, label
from orchestrator.model.plan import Draw, Plan
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.expand import Drawn, Expansion, require_objective
from orchestrator.plan.options import MOST_SEARCHED, Options
from orchestrator.strategies.race import RaceStrategy, raced
from orchestrator.strategies.scores import Score, combined, is_flat, merits

# Slots are told once which hardware, environments and downloads the sweep needs. That is found from this many
# random configs. In a large grid they are also the candidates, with the neighbours of the best.
SURVEYED = 5_000
SMALL_GRID, MOST_SURVEYED = 200_000, 25_000  # a small grid, before filters, is surveyed further
MOST_AT_RANDOM = 8  # to begin with


class SearchStrategy(RaceStrategy):
    adds_configs = True
    own_options = frozenset({"budget", "seed"})
    flag = "--search"
    most_at_first = MOST_AT_RANDOM  # in the first plan, which runs whatever the budget is

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._wanted = options.search or MOST_SEARCHED
        self.dry_run_note = f"A model would then choose more configs, up to {self._wanted:,} in all."
        self._at_random = min(self._wanted, max(5, self._wanted // 5), MOST_AT_RANDOM)
        self._scores: dict[str, Score] = {}

    def check_options(self) -> None:
        super().check_options()
        if self.options.sample:
            raise BadInput(f"give either --sample or {self.flag}, not both")

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        from orchestrator.strategies.search.chooser import Chooser  # SciPy's optimisers are slow to import

        self._expansion = expansion
        count = max(
            MOST_SURVEYED if expansion.grid.size() <= SMALL_GRID else SURVEYED, self.options.search or 0
        )
        survey = expansion.sample(count)
        surveyed = expansion.drawn_plan(survey)
        require_objective(surveyed, self.flag, "that it improves")
        self.possible, self._each = surveyed.configs, surveyed.question.each or []
        workloads = grouped(survey, lambda key: self._workload(survey[key].config))
        self._open = list(workloads)  # those that may still have more configs
        self._chooser = Chooser(expansion, survey, workloads, is_whole=len(survey) < count)
        self._drawn: dict[str, Drawn] = {}
        self._chosen: dict[str, list[str]] = defaultdict(list)  # by workload
        for key, drawn in self._still_in_the_grid(earlier).items():
            self._add(key, drawn)
        unseen = [name for name in workloads if name not in self._chosen]
        if unseen and (fewest := len(self._drawn) + len(unseen)) > self._wanted:
            raise BadInput(
                f"--search {self._wanted} leaves a workload with no config; it needs at least {fewest}"
            )
        for name in unseen:
            self._add(workloads[name][0], survey[workloads[name][0]])
        for key in filter(None, itertools.chain(*itertools.zip_longest(*workloads.values()))):
            if len(self._drawn) < min(self._at_random, self.most_at_first) and key not in self._drawn:
                self._add(key, survey[key])
        return self._with_points(raced(expansion.drawn_plan(self._drawn)))

    def announcement(self, plan: Plan) -> str:
        return f"Searching up to {plural(self._wanted, 'config')}"

    def _workload(self, config: Config) -> str:
        return repr([config[axis] for axis in self._each])

    def _add(self, key: str, drawn: Drawn) -> None:
        self._drawn[key] = drawn
        self._chosen[self._workload(drawn.config)].append(key)
        self._chooser.take(key, drawn)

    def _with_points(self, plan: Plan) -> Plan:
        found = {key: drawn.point for key, drawn in self._drawn.items()}
        return replace(plan, draw=Draw(self._expansion.grid.size(), found))

    def _still_in_the_grid(self, earlier: Plan | None) -> dict[str, Drawn]:
        found = {}
        for key, point in earlier.draw.points.items() if earlier and earlier.draw else ():
            with suppress(LookupError):
                if (config := self._expansion.at(point)) is not None and self._expansion.key(config) == key:
                    found[key] = Drawn(point, config)
        return found

    def configs_left(self) -> int:
        """What follows the search must fit in the budget too."""
        policy = self.state.plan.policy
        spent = policy.budget and self.state.elapsed * (policy.repeats or 2) >= policy.budget
        return 0 if spent else self.room

    @property
    def room(self) -> int:
        """How many more configs it could add, given time."""
        return max(0, self._wanted - len(self._drawn)) if self._open else 0

    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        return [] if self.configs_left() else super().more_repeats(keys, running, ahead)

    def concluded(self) -> Plan:
        self._read_results()
        knobs = [axis for axis in self.state.plan.varying if axis not in self._each]
        return replace(self.state.plan, importance=self._chooser.importance(self._merits(), knobs))

    def grown(self, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        """Add one config, and its baseline, to the workload that has the fewest."""
        while self.configs_left():
            self._read_results()
            workload = min(self._open, key=lambda name: len(self._chosen[name]))
            own = self._scores_of(workload)
            if is_flat(list(own.values()), self.state.plan.policy.tolerance):
                config = self._drawn[next(iter(own))].config
                where = f" of {label(self.state.plan.shown(config), self._each)}" if self._each else ""
                self.notice(
                    f"The search{where} stops after {plural(len(self._chosen[workload]), 'config')}: "
                    "most are nearly as good as the best. With --tolerance 0 it goes on."
                )
            elif plan := self._with_next(workload, can_run):
                return plan
            self._open.remove(workload)
        return None

    def _with_next(self, workload: str, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        """Return the plan with the workload's most promising config, or None if it has no more."""
        known = self._merits() if len(self._drawn) >= self._at_random else {}
        running = [key for key in self._drawn if key not in known]
        for key, drawn in self._chooser.ranked(workload, self._scores_of(workload), known, running):
            if self._workload(drawn.config) != workload:
                continue
            with suppress(BadInput):  # the task refuses it, which must not end a sweep that is under way
                plan, new = self.state.plan, self._expansion.drawn_plan({key: drawn})
                if can_run(new.configs):
                    self._add(key, drawn)
                    configs, baselines = plan.configs | new.configs, plan.baselines | new.baselines
                    return self._with_points(replace(plan, configs=configs, baselines=baselines))
            self._chooser.take(key, drawn)
        return None

    def _scores_of(self, workload: str) -> dict[str, Score]:
        return {key: self._scores[key] for key in self._chosen[workload] if key in self._scores}

    def _merits(self) -> dict[str, float]:
        """Return those of every workload, in the order of their choosing."""
        known = {key: merit for name in self._chosen for key, merit in merits(self._scores_of(name)).items()}
        return {key: known[key] for key in self._drawn if key in known}

    def _read_results(self) -> None:
        self.by_case()
        rows = {key: self.rows_of(key) for key in self._drawn}
        found = self.scorer.of([row for own in rows.values() for row in own])
        self._scores = {
            key: found[key] if own == [key] else combined([found[row] for row in own])
            for key, own in rows.items()
            if all(row in found for row in own)
        }
