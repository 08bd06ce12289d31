"""`--search`: a plan that grows by one config whenever a GPU is free, until it has its number.

Every config gets one trial while the search lasts. The other repeats follow, as in any sweep. With `each`,
the workloads share the configs evenly.
"""

import importlib.util
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import geometric_mean, median

from orchestrator.analysis.words import plural
from orchestrator.cluster.optuna import Suggester
from orchestrator.errors import BadInput
from orchestrator.model.config import Config, grouped
from orchestrator.model.installation import install_command
from orchestrator.model.plan import Draw, Plan
from orchestrator.plan import points
from orchestrator.plan.expand import Drawn, Expansion, require_objective
from orchestrator.plan.options import Options
from orchestrator.results.cases import by_case
from orchestrator.results.state import RunState
from orchestrator.strategies.race import RaceStrategy, raced

# Slots are told once which hardware, environments and downloads the sweep needs. That is found from this many
# random configs.
SURVEYED = 5_000
MOST_AT_RANDOM = 10  # to begin with. They run whatever the budget is.
ASKS = 20  # then Optuna has settled on what it knows, and a random config is taken


class SearchStrategy(RaceStrategy):
    adds_configs = True
    own_options = frozenset({"budget", "seed"})

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._wanted = options.search or 0
        self.dry_run_note = f"Optuna would then choose more configs, up to {self._wanted:,} in all."
        self._tickets = map(str, itertools.count())
        self._scores: dict[str, list[float]] = defaultdict(list)  # by workload, if the sweep has `each`

    def check_options(self) -> None:
        super().check_options()
        if self.options.sample:
            raise BadInput("give either --sample or --search, not both")

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        if not importlib.util.find_spec("optuna"):
            raise BadInput(f"--search needs Optuna: {install_command('search')}")
        self._expansion = expansion
        self._survey = expansion.sample(max(SURVEYED, self._wanted))
        surveyed = expansion.drawn_plan(self._survey)
        require_objective(surveyed, "--search", "that it improves")
        self.possible, self._each = surveyed.configs, surveyed.question.each or []
        # The surveyed configs of each workload that may still have more.
        self._workloads = grouped(self._survey, lambda key: self._workload(self._survey[key].config))
        self._drawn = self._still_in_the_grid(earlier)
        unseen = self._workloads.keys() - self._counts().keys()
        if unseen and (fewest := len(self._drawn) + len(unseen)) > self._wanted:
            raise BadInput(
                f"--search {self._wanted} leaves a workload with no config; it needs at least {fewest}"
            )
        at_random = min(self._wanted, max(5, self._wanted // 5), MOST_AT_RANDOM)
        for key in filter(None, itertools.chain(*itertools.zip_longest(*self._workloads.values()))):
            if len(self._drawn) < max(at_random, len(self._workloads)):
                self._drawn.setdefault(key, self._survey[key])
        self._untold: dict[str, str | None] = dict.fromkeys(self._drawn)  # with Optuna's ticket
        return self._with_points(raced(expansion.drawn_plan(self._drawn)))

    def announcement(self, plan: Plan) -> str:
        return f"Searching up to {plural(self._wanted, 'config')}"

    def _workload(self, config: Config) -> str:
        return repr([config[axis] for axis in self._each])

    def _counts(self) -> Counter[str]:
        return Counter(self._workload(drawn.config) for drawn in self._drawn.values())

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

    @cached_property
    def _suggester(self) -> Suggester:
        # A resumed search must not repeat its first suggestions.
        seed = (self.options.seed + len(self._drawn)) % 2**32
        return Suggester(points.choices(self._expansion.grid), seed)

    def configs_left(self) -> int:
        """Their further repeats must fit in the budget too."""
        policy = self.state.plan.policy
        spent = policy.budget and self.state.elapsed * policy.fewest >= policy.budget
        return 0 if spent or not self._workloads else max(0, self._wanted - len(self._drawn))

    def grown(self, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        """Add one config, and its baseline, to the workload that has the fewest."""
        while self.configs_left():
            self._tell(self.state)
            workload = min(self._workloads, key=self._counts().__getitem__)
            unused = ((key, self._survey[key]) for key in self._workloads[workload] if key not in self._drawn)
            if found := self._ask(workload, can_run) or next(unused, None):
                return self._with(*found)
            del self._workloads[workload]
        return None

    def _with(self, key: str, drawn: Drawn) -> Plan:
        self._drawn[key] = drawn
        self._untold.setdefault(key, None)
        plan, new = self.state.plan, self._expansion.drawn_plan({key: drawn})
        configs, baselines = plan.configs | new.configs, plan.baselines | new.baselines
        return self._with_points(replace(plan, configs=configs, baselines=baselines))

    def _ask(
        self, workload: str, can_run: Callable[[Mapping[str, Config]], bool]
    ) -> tuple[str, Drawn] | None:
        examples = self._workloads[workload]
        for ticket in itertools.islice(self._tickets, ASKS):
            point = self._suggester.ask(ticket)
            with suppress(BadInput):  # the task refuses it, which must not end a sweep that is under way
                if (config := self._expansion.at(point)) is not None:
                    drawn = Drawn(point, config)
                    if self._workload(config) != workload:
                        drawn = self._moved(point, self._survey[examples[int(ticket) % len(examples)]])
                    if (key := self._expansion.key(drawn.config)) in self._drawn:
                        self._suggester.withdraw(ticket)
                        continue
                    if can_run(self._expansion.drawn_plan({key: drawn}).configs):
                        self._untold[key] = ticket
                        return key, drawn
            self._suggester.tell(ticket)
        return None

    def _moved(self, suggested: points.Point, example: Drawn) -> Drawn:
        """Return the example with each of the suggested choices that keeps it in its workload."""
        found = Drawn(suggested | example.point, example.config)
        for path, choice in suggested.items():
            config = self._expansion.at(point := found.point | {path: choice})
            if config is not None and self._workload(config) == self._workload(example.config):
                found = Drawn(point, config)
        return found

    def _tell(self, state: RunState) -> None:
        cases = by_case(state)
        for key, ticket in list(self._untold.items()):
            if not state.counted(key) and not state.halted(key):
                continue
            del self._untold[key]
            value = score(cases, key)
            if self._each:
                value = within_workload(value, self._scores[self._workload(self._drawn[key].config)])
            if ticket is None:
                self._suggester.add(self._drawn[key].point, value)
            else:
                self._suggester.tell(ticket, value)


def within_workload(value: float, earlier: list[float]) -> float:
    """Return a score relative to its workload's, which it joins. Else the easiest workload would get all."""
    if not math.isfinite(value):
        return value
    earlier.append(value)
    typical = median(earlier)
    return (value - typical) / (abs(typical) or 1)


def score(cases: RunState, key: str) -> float:
    """Return what Optuna minimises, from the state by case. Several cases give their geometric mean."""
    plan = cases.plan
    rows = [key] if key in plan.configs else [row for row in plan.configs if plan.process_of(row) == key]
    scores = [score_of_row(cases, row) for row in rows]
    if len(scores) > 1 and math.inf not in scores and (min(scores) > 0 or max(scores) < 0):
        return math.copysign(geometric_mean(map(abs, scores)), scores[0])
    return sum(scores) / len(scores)


def score_of_row(state: RunState, key: str) -> float:
    objective = state.plan.question.objective
    assert objective
    values = [trial.value(objective.metric) for trial in state.counted(key).values()]
    if (
        state.failure(key)
        or state.output_fault(key)
        or not values
        or not all(type(v) in (int, float) and math.isfinite(v) for v in values)
    ):
        return math.inf
    return sum(values) / len(values) * (-1 if objective.maximize else 1)
