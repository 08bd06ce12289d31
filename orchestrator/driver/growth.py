"""Taking a search's new configs into a sweep that is running."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.driver.search import Search
from orchestrator.plan.model import Plan
from orchestrator.plan.needs import Needs, needs, preparations
from orchestrator.plan.task import Declaration
from orchestrator.slot.brief import Brief
from orchestrator.steer.ledger import Ledger
from orchestrator.steer.planner import Planner


@dataclass
class Growth:
    search: Search | None
    declaration: Declaration
    brief: Brief
    needs: dict[str, Needs]  # it gains the new configs
    ledger: Ledger
    planner: Planner
    adopt: Callable[[Plan], None]

    def __post_init__(self) -> None:
        self._known = set(self.needs.values())

    def left(self) -> int:
        return self.search.left(self.ledger) if self.search else 0

    def top_up(self) -> None:
        """A config may need no trial, if it has them from an earlier start or must run out of memory."""
        while self.search and not self.planner.has_first_trials:
            before = self.ledger.plan.configs
            if not (plan := self.search.grown(self.ledger, self._admit)):
                return
            self.ledger.plan = plan
            self.adopt(plan)
            self.planner.add({key: self.needs[key].shape for key in plan.configs if key not in before})

    def _admit(self, plan: Plan) -> bool:
        """Whether the slots were told of all that these configs need."""
        wanted = needs(self.declaration, plan)
        if not self._known.issuperset(wanted.values()):
            return False
        calls = preparations(self.declaration, plan, wanted)
        if any(call not in self.brief.preparations[runtime] for runtime in calls for call in calls[runtime]):
            return False
        self.needs |= wanted
        return True
