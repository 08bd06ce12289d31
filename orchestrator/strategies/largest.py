"""`--largest AXIS`: bisects the axis's values for the last that runs and meets `require`.

A *line* is the configs that differ only on that axis, in its order. Each step is one lone screening. Then the
configs on both sides of the boundary get repeats, and if those say otherwise, the bisection goes on.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.analysis.words import plural
from orchestrator.errors import BadInput, unknown
from orchestrator.model.config import Config, grouped, identity
from orchestrator.model.plan import Plan
from orchestrator.model.question import Objective
from orchestrator.model.status import Status
from orchestrator.model.trial import LONE_SCREENING, TrialSpec
from orchestrator.model.values import is_number
from orchestrator.plan.expand import Expansion
from orchestrator.plan.options import flag
from orchestrator.results.race import eligible
from orchestrator.results.state import RunState
from orchestrator.strategies.grid import GridStrategy
from orchestrator.strategies.strategy import first_repeats


class Bracket(NamedTuple):
    """Where a line's boundary lies."""

    sides: list[str]  # the last config that passes and the first that fails, as far as there are any
    between: list[str]
    is_waiting: bool  # for one of those


class LargestStrategy(GridStrategy):
    _news: tuple[int, int]  # how many configs and changes the known brackets rest on
    _known: list[Bracket]
    adds_configs = True
    forgives_failures = True
    dry_run_note = "It would then halve the range that is left, until it has the boundary."

    def check_options(self) -> None:
        others = {"best", "sample", "search", "tune", "fail_if_slower", "fail_if_unclear"}
        if clash := self.options.given & others:
            raise BadInput(f"--largest chooses the configs itself, so it takes no {flag(min(clash))}")
        super().check_options()

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        whole, axis = expansion.plan(), str(self.options.largest)
        if axis not in whole.axes:
            raise unknown("axis", axis, whole.axes)
        configs = self.possible = whole.configs
        if others := [config[axis] for config in configs.values() if not is_number(config[axis])]:
            raise BadInput(f"--largest needs an axis of numbers, and {axis} has {others[0]!r}")
        in_order = sorted(configs, key=lambda key: configs[key][axis])
        self._lines = list(grouped(in_order, lambda key: identity(configs[key] | {axis: None})).values())
        if all(len(line) == 1 for line in self._lines):
            raise BadInput(
                f"--largest needs several values of {axis} that pair with no other axis: {axis}=1..512"
            )
        each = whole.question.each
        if each and axis in each:
            raise BadInput(f"{axis} cannot both make the workloads and be the one to find; change --each")
        question = replace(
            whole.question,
            largest=axis,
            each=[other for other in whole.varying if other != axis] if each is None else each,
            objective=whole.question.objective or Objective(axis, maximize=True),
        )
        self._whole = replace(whole, question=question, policy=replace(whole.policy, screens=True))
        tried = [key for key in configs if earlier and key in earlier.configs]
        untried = [line for line in self._lines if not earlier or earlier.configs.keys().isdisjoint(line)]
        return self._with(self._whole, [*tried, *(line[len(line) // 2] for line in untried)])

    def announcement(self, plan: Plan) -> str:
        values = max(map(len, self._lines))
        return f"Finding the largest {self.options.largest} among {plural(values, 'value')}"

    def _with(self, plan: Plan, keys: Sequence[str]) -> Plan:
        """Return the plan with only these configs and their baselines, in the grid's order."""
        part = self._whole.with_only(keys)
        return replace(plan, configs=part.configs, baselines=part.baselines)

    def _passes(self, key: str) -> bool | None:
        """Return whether a config runs and meets `require`, by its repeats if it has any, or None."""
        state, cases = self.state, self.judge.state
        baseline = state.plan.pairs.get(key, key)
        if not all(state.ended(one) or state.halted(one) for one in (key, baseline)):
            return None
        if state.awaits_comparison(key):
            return None
        trials = state.counted(key) or state.screenings(key)
        if not trials or state.output_fault(key) or any(one.status.is_failure for one in trials.values()):
            return False
        rows = self.rows_of(key)
        return eligible(cases, rows, 1 + max(0, *trials)) in (None, rows)

    def _is_an_exception(self, key: str) -> bool:
        """Return whether a config says nothing of its neighbours: it is unsupported, or failed by chance."""
        failure = self.state.failure(key)
        if not failure:
            return False
        return failure.status is Status.UNSUPPORTED or (
            failure.is_screening and bool(self.state.measured(key))
        )

    def _bracket(self, line: list[str]) -> Bracket:
        state = self.state
        line = [key for key in line if not (state.ended(key) and self._is_an_exception(key))]
        known = {at: self._passes(key) for at, key in enumerate(line) if key in state.plan.configs}
        high = min((at for at, passes in known.items() if passes is False), default=len(line))
        low = max((at for at, passes in known.items() if passes and at < high), default=-1)
        sides = [line[at] for at in (low, high) if 0 <= at < len(line)]
        return Bracket(sides, line[low + 1 : high], any(low < at < high for at in known))

    def _brackets(self) -> list[Bracket]:
        self.by_case()
        if (news := (len(self.state.plan.configs), len(self.state.changes))) != self._news:
            self._news, self._known = news, list(map(self._bracket, self._lines))
        return self._known

    def start(self, state: RunState, notice: Callable[[str], None] = lambda text: None) -> None:
        super().start(state, notice)
        self._news = 0, 0

    def configs_left(self) -> int:
        return sum(len(between).bit_length() for _, between, _ in self._brackets())

    def grown(self, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        due = [between[len(between) // 2] for _, between, waits in self._brackets() if between and not waits]
        return self._with(self.state.plan, [*self.state.plan.configs, *due]) if due else None

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        state = self.state
        if new := [key for key in keys if not state.ended(key) and not state.halted(key)]:
            return [TrialSpec(key, LONE_SCREENING) for key in new]
        found = {key for sides, between, _ in self._brackets() if not between for key in sides}
        # One failure may be bad luck, so the boundary does not rest on it.
        if once := [key for key in keys if key in found and state.failure(key) and not state.counted(key)]:
            return [TrialSpec(key, 0) for key in once]
        found |= {key for key in keys if state.counted(key)}
        found |= {state.plan.pairs.get(key, key) for key in found if not state.halted(key)}
        if first := first_repeats(state, [key for key in keys if key in found], running):
            return first
        winners = {
            key
            for sides, between, _ in self._brackets()
            for key in sides
            if not between and self._passes(key)
        }
        winners |= {state.plan.pairs.get(key, key) for key in winners}
        own = [key for key in keys if key in winners]
        return super().wanted(own, [spec for spec in running if spec.key in own], ahead) if own else []
