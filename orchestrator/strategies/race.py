"""`--best`: repeats go only to configs that may still be the best, and then to the leader alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.config import grouped
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.expand import Expansion, require_objective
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
    return replace(plan, policy=replace(plan.policy, race=not plan.policy.repeats))
