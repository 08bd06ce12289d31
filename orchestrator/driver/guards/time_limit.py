"""Ending a sweep at the time that `--tune` has set."""

from orchestrator.driver.guards.guard import Actions, Guard, Rerun, Stop
from orchestrator.driver.guards.outputs import NEVER_COMPARED, awaiting_comparison


class TimeLimit(Guard):
    def polled(self) -> Actions:
        plan = self.state.plan
        if plan.tuning and self.state.clock() >= plan.tuning.deadline:
            yield Rerun(awaiting_comparison(self.state, plan.configs), NEVER_COMPARED)
            yield Stop()
