"""`--search`: a plan that grows by one config whenever a GPU is free, until it has its number.

Every config gets one trial while the search lasts. The other repeats follow, as in any sweep. With `each`,
the workloads share the configs evenly, and one model.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from orchestrator.analysis.words import plural
from orchestrator.errors import BadInput
from orchestrator.model.config import Config, grouped, label
from orchestrator.model.plan import Draw, Plan
from orchestrator.plan.expand import Drawn, Expansion, require_objective
from orchestrator.plan.options import Options
from orchestrator.strategies.race import RaceStrategy, raced
from orchestrator.strategies.search.scores import Score, is_flat, merits, scores

# Slots are told once which hardware, environments and downloads the sweep needs. That is found from this many
# random configs. In a large grid they are also the candidates, with the neighbours of the best.
SURVEYED = 5_000
SMALL_GRID, MOST_SURVEYED = 200_000, 25_000  # a small grid, before filters, is surveyed further
MOST_AT_RANDOM = 8  # to begin with. They run whatever the budget is.


class SearchStrategy(RaceStrategy):
    adds_configs = True
    own_options = frozenset({"budget", "seed"})

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._wanted = options.search or 0
        self.dry_run_note = f"A model would then choose more configs, up to {self._wanted:,} in all."
        self._scores: dict[str, Score] = {}
        self._changes_seen = 0

    def check_options(self) -> None:
        super().check_options()
        if self.options.sample:
            raise BadInput("give either --sample or --search, not both")

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        from orchestrator.strategies.search.chooser import Chooser  # SciPy's optimisers are slow to import

        self._expansion = expansion
        count = max(MOST_SURVEYED if expansion.grid.size() <= SMALL_GRID else SURVEYED, self._wanted)
        survey = expansion.sample(count)
        surveyed = expansion.drawn_plan(survey)
        require_objective(surveyed, "--search", "that it improves")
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
        at_random = min(self._wanted, max(5, self._wanted // 5), MOST_AT_RANDOM)
        for key in filter(None, itertools.chain(*itertools.zip_longest(*workloads.values()))):
            if len(self._drawn) < at_random and key not in self._drawn:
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
        """Their further repeats must fit in the budget too."""
        policy = self.state.plan.policy
        spent = policy.budget and self.state.elapsed * policy.fewest >= policy.budget
        return 0 if spent or not self._open else max(0, self._wanted - len(self._drawn))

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
        known = {key: merit for name in self._chosen for key, merit in merits(self._scores_of(name)).items()}
        in_order = {key: known[key] for key in self._drawn if key in known}
        running = [key for key in self._drawn if key not in known]
        for key, drawn in self._chooser.ranked(workload, self._scores_of(workload), in_order, running):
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

    def _read_results(self) -> None:
        """Score the configs that have news, once their baselines have ended too, for `require`."""
        state, cases = self.state, self._cases.current()
        # Whether a config did less work than a rival depends on them all.
        stale = list(self._scores) if state.plan.question.amounts else state.changes[self._changes_seen :]
        self._changes_seen = len(state.changes)
        for key in stale:
            self._scores.pop(key, None)

        def has_ended(key: str) -> bool:
            return bool(state.counted(key)) or state.halted(key)

        ended = [key for key in self._drawn if key not in self._scores and has_ended(key)]
        ready = [key for key in ended if has_ended(state.plan.pairs.get(key, key))]
        rows = {key: [key] if cases is state else self._cases.keys_of(key) for key in ready}
        self._scores |= scores(cases, rows)
