"""`Strategy`: which configs and repeats come next, and what was found.

A strategy decides from the run's trials alone, so a resumed sweep goes on where it was.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import plural
from orchestrator.errors import BadInput
from orchestrator.model.config import Config, grouped
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.expand import Expansion
from orchestrator.plan.options import ADAPTIVE, Options, flag
from orchestrator.plan.revisions import Revisions, resolve
from orchestrator.results.cases import CaseView
from orchestrator.results.judge import Judge
from orchestrator.results.state import RunState
from orchestrator.strategies.scores import Scorer


class Strategy:
    """Runs each config of the grid for its first repeats. A subclass overrides what it does otherwise."""

    adds_configs = False  # to its first plan, while the sweep runs
    forgives_failures = False  # configs that fail are then only rows, and no fault of the sweep
    own_options: frozenset[str] = frozenset()  # that it has a use for, even with --repeats or no --sample
    dry_run_note: str | None = None  # what would follow the first plan

    def __init__(self, options: Options) -> None:
        self.options = options
        self.slots = 1  # how many blocks can run at once, which the driver keeps current
        self.possible: dict[str, Config] = {}  # configs like those that it may add, for slots to prepare for

    def check_options(self) -> None:
        """Raise `BadInput` if the options ask for something that this strategy would ignore."""
        options = self.options
        if options.repeats and (clash := ADAPTIVE & options.given - self.own_options):
            raise BadInput(f"--repeats fixes the repeats, so {flag(min(clash))} would have no effect")
        if "seed" in options.given - self.own_options and not options.sample:
            raise BadInput(
                "--seed is for --sample, --search and --tune; to set an axis called seed, write seed=N"
            )

    def revisions(self, sweep: SweepDefinition) -> Revisions:
        return resolve(sweep, self.options)

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        """Return the configs to begin with. `earlier` is what last ran in the folder."""
        sample = self.options.sample
        return expansion.drawn_plan(expansion.sample(sample)) if sample else expansion.plan()

    def announcement(self, plan: Plan) -> str:
        return f"Running {plural(len(plan.configs), 'config')}"

    def start(self, state: RunState, notice: Callable[[str], None] = lambda text: None) -> None:
        """Follow this run from now on."""
        self.state, self.notice = state, notice
        self.judge, self.scorer, self._cases = Judge(state), Scorer(state), CaseView(state)

    def by_case(self) -> RunState:
        """Return the state that is judged, with a row for each case, and make the judge follow it."""
        cases = self._cases.current()
        if cases is not self.judge.state:
            self.judge, self.scorer = Judge(cases), Scorer(cases)
        return cases

    def rows_of(self, key: str) -> list[str]:
        """Return a config's rows in the state that `by_case` last returned."""
        return [key] if self.judge.state is self.state else self._cases.keys_of(key)

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        """Return the trials that one contest needs now. Those with equal `repeat` are run as one block.

        The planner drops any that are in `running`. With `ahead`, hardware would idle otherwise, so trials
        that will very likely be needed are welcome too.
        """
        first = self.first_trials(self.state, keys, running)
        if first or self.state.plan.policy.repeats:
            return first
        if (cases := self.by_case()) is self.state:
            return self.more_repeats(keys, running, ahead)
        # Each case has its say. If one wants a repeat, the others of its process get it too.
        process_of, begun = cases.plan.process_of, grouped(running, lambda spec: spec.key)
        rows = [row for key in keys for row in self._cases.keys_of(key)]
        wanted: dict[TrialSpec, None] = {}
        for own in grouped(rows, cases.plan.contest_of).values():
            busy = [TrialSpec(row, spec.repeat) for row in own for spec in begun.get(process_of(row), ())]
            for spec in self.first_trials(cases, own, busy) or self.more_repeats(own, busy, ahead):
                wanted[TrialSpec(process_of(spec.key), spec.repeat)] = None
        return [spec for spec in wanted if not self.state.halted(spec.key)]

    def first_trials(
        self, state: RunState, keys: Sequence[str], running: Collection[TrialSpec]
    ) -> list[TrialSpec]:
        """Return what is missing of the trials that every config gets."""
        return first_repeats(state, keys, running)

    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        """Like `wanted`, once the first trials have ended. `keys` are rows of `self.judge.state`."""
        return []

    def configs_left(self) -> int:
        """Return how many configs it may still add."""
        return 0

    def search_left_s(self) -> float:
        """Return for how much longer it will wait for a new config's screening."""
        return math.inf

    def grown(self, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        """Return the plan with the next configs, if there are any now. `can_run` must have accepted them."""
        return None

    def grow(self, count: int, can_run: Callable[[Mapping[str, Config]], bool]) -> list[str]:
        """Grow the state's plan up to so many times, and return the new configs."""
        before = self.state.plan.configs
        for _ in range(count):
            if not (plan := self.grown(can_run)):
                break
            self.state.plan = plan
        return [key for key in self.state.plan.configs if key not in before]

    def concluded(self) -> Plan:
        """Return the plan with whatever was found that the results do not say."""
        return self.state.plan

    def has_answered(self, run_data: RunData, conclusion: Conclusion) -> bool:
        """Return whether the sweep has answered its question, with nothing broken."""
        results = run_data.results
        workloads = run_data.space.split([result for result in results if result.status is Status.OK])
        can_win = bool(workloads) and all(
            any(not result.unmet and not result.is_screened for result in own) for own in workloads
        )
        is_broken = not self.forgives_failures and any(result.status.is_broken for result in results)
        return can_win and not conclusion.problem and not is_broken


def first_repeats(state: RunState, keys: Iterable[str], running: Collection[TrialSpec]) -> list[TrialSpec]:
    """Return what is missing of the repeats that every config gets. Running ones may have any number."""
    plan = state.plan
    fewest, specs = plan.policy.fewest, []
    begun = grouped(running, lambda spec: spec.key)
    for key in keys:
        done = state.counted(key)
        if len(done) < fewest and not state.halted(key):
            first = plan.first_repeats.get(key, 0)
            repeats = [*(spec.repeat for spec in begun.get(key, ())), *range(first, first + fewest)]
            missing = [repeat for repeat in dict.fromkeys(repeats) if repeat not in done]
            specs += [TrialSpec(key, repeat) for repeat in missing[: fewest - len(done)]]
        if plan.first_repeats.get(key) and (baseline := plan.pairs.get(key)):
            own = [*done, *(spec.repeat for spec in specs if spec.key == key)]
            alone = [r for r in own if r not in state.counted(baseline)]
            specs += [TrialSpec(baseline, r) for r in alone if not state.halted(baseline)]
    return list(dict.fromkeys(specs))
