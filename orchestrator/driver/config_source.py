"""Taking the new configs of a search or a bisection into a sweep that is running."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.driver.job import Job
from orchestrator.model.plan import Plan
from orchestrator.results.state import RunState
from orchestrator.steer.bisector import Bisector
from orchestrator.steer.planner import Planner


@dataclass
class ConfigSource:
    """Adds configs to the plan while the sweep runs. Without a chooser it has none to add."""

    job: Job
    state: RunState
    planner: Planner
    adopt: Callable[[Plan], None]

    def __post_init__(self) -> None:
        self.chooser = self.job.chooser

    def left(self) -> int:
        """Return how many configs may still come."""
        return self.chooser.left(self.state) if self.chooser else 0

    def top_up(self) -> None:
        """Add configs until one needs a trial. One may have its trials already, or be too large to run."""
        while self.chooser and not self.planner.has_first_trials:
            before = self.state.plan.configs
            if not (plan := self.chooser.grown(self.state, lambda plan: self.job.admit(plan.configs))):
                return
            self.state.plan = plan
            self.adopt(plan)
            self.planner.add(
                {key: self.job.needs[key].resources for key in plan.configs if key not in before}
            )

    def conclude(self) -> None:
        """Put what a bisection has found into the plan."""
        if isinstance(self.chooser, Bisector):
            self.state.plan = self.chooser.concluded(self.state)
            self.adopt(self.state.plan)
