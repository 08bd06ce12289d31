"""`--best`: repeats go only to configs that may still be the best, and then to the leader alone.

Among many configs, screenings choose the few that race.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.config import grouped
from orchestrator.model.plan import FIRST_REPEATS, Plan
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.expand import Expansion, require_objective
from orchestrator.results.state import RunState
from orchestrator.strategies import screening
from orchestrator.strategies.strategy import Strategy


class RaceStrategy(Strategy):
    forgives_failures = True

    def check_options(self) -> None:
        super().check_options()
        if self.options.fail_if_slower:
            raise BadInput("--fail-if-slower needs a verdict on every config, and a race drops the slow ones")

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        plan = super().first_plan(expansion, earlier)
        require_objective(plan, "--best", "that decides the race")
        return raced(plan)

    def first_trials(
        self, state: RunState, keys: Sequence[str], running: Collection[TrialSpec]
    ) -> list[TrialSpec]:
        by_kind = grouped(keys, state.plan.is_screened)
        screenings = screening.unscreened(state, by_kind.get(True, []))
        return screenings or super().first_trials(state, by_kind.get(False, []), running)

    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        state, specs = self.judge.state, []
        if any(spec.is_screening for spec in running):
            return []
        for entrants in grouped(keys, state.plan.race_of).values():
            is_screened = state.plan.is_screened(entrants[0])
            specs += (self._admission(entrants) if is_screened else []) or self._next_round(entrants[0])
        return list(dict.fromkeys(specs))

    def finalists(self) -> int:
        """Return how many of a workload's screened configs go to its race."""
        return screening.FINALISTS

    def may_rescreen(self) -> bool:
        budget = self.state.plan.policy.budget
        return not budget or self.state.elapsed < budget

    def _admission(self, keys: Sequence[str]) -> list[TrialSpec]:
        """Return more screenings, or else the first repeats of the finalists that have none."""
        state = self.judge.state
        new = [
            key for key in screening.finalists(self.scorer, keys, self.finalists()) if not state.counted(key)
        ]
        again = screening.rescreenings(self.scorer, keys) if new and self.may_rescreen() else []
        return again or self._missing(new, range(FIRST_REPEATS))

    def _next_round(self, key: str) -> list[TrialSpec]:
        race = self.judge.race(key)
        assert race
        return self._missing(
            *((race.live[:1], race.fresh) if race.fresh else (race.live, range(race.rounds)))
        )

    def _missing(self, runners: Sequence[str], repeats: range) -> list[TrialSpec]:
        """A baseline runs beside its variants even when it cannot win, so that they have a speedup."""
        state = self.judge.state
        baselines = [state.plan.pairs[key] for key in runners if key in state.plan.pairs]
        live = [key for key in (*runners, *baselines) if not state.halted(key)]
        return [TrialSpec(key, n) for key in live for n in repeats if n not in state.counted(key)]

    def has_answered(self, run_data: RunData, conclusion: Conclusion) -> bool:
        """Broken configs are only rows, unless they leave a workload with no winner."""
        plan, results = run_data.plan, run_data.results
        # A process that fails may name no case, so it counts against its config's workload as a whole.
        named = [one for one in results if all(one.config[axis] is not None for axis in plan.apart)]
        workloads = [
            *grouped(named, lambda one: plan.rivalry_of(one.key)).values(),
            *grouped(results, lambda one: plan.values_of(one.key, plan.question.each or [])).values(),
        ]
        broken = [own for own in workloads if any(one.status.is_broken for one in own)]
        have_winners = all(any(one.status is Status.OK and not one.unmet for one in own) for own in broken)
        return have_winners and super().has_answered(run_data, conclusion)


def raced(plan: Plan) -> Plan:
    """Return the plan with races, unless its repeats are fixed."""
    adapts = not plan.policy.repeats
    return replace(plan, policy=replace(plan.policy, race=adapts, screens=adapts))
