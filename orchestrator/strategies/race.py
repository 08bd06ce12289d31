"""`--best`: repeats go only to configs that may still be the best, and then to the leader alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.model.config import grouped
from orchestrator.model.plan import Plan
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.expand import Expansion, require_objective
from orchestrator.strategies.strategy import Strategy


class RaceStrategy(Strategy):
    def check_options(self) -> None:
        super().check_options()
        if self.options.fail_if_slower:
            raise BadInput("--fail-if-slower needs a verdict on every config, and a race drops the slow ones")

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        plan = super().first_plan(expansion, earlier)
        require_objective(plan, "--best", "that decides the race")
        return raced(plan)

    def more_repeats(
        self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool
    ) -> list[TrialSpec]:
        state, specs = self.judge.state, []
        for entrants in grouped(keys, state.plan.race_of).values():
            race = self.judge.race(entrants[0])
            assert race
            runners, repeats = (race.live[:1], race.fresh) if race.fresh else (race.live, range(race.rounds))
            # A baseline runs beside its variants even when it cannot win, so that they have a speedup.
            baselines = [state.plan.pairs[key] for key in runners if key in state.plan.pairs]
            for key in (*runners, *baselines):
                if not state.halted(key):
                    specs += [TrialSpec(key, n) for n in repeats if n not in state.counted(key)]
        return list(dict.fromkeys(specs))


def raced(plan: Plan) -> Plan:
    """Return the plan with races, unless its repeats are fixed."""
    return replace(plan, policy=replace(plan.policy, race=not plan.policy.repeats))
