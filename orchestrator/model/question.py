"""What a sweep asks, and what is declared about the metrics that answer it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.status import TextEnum


class Better(TextEnum):
    LOWER = "lower"
    HIGHER = "higher"


@dataclass(frozen=True)
class Metric:
    """What the sweep, or what it tests, has declared about a metric."""

    name: str  # of its column
    unit: str | None = None
    resolution: float = 0.0  # if it comes in steps, as from a search: the logarithm of one step's ratio


@dataclass(frozen=True)
class Objective:
    """A metric, and which direction is better."""

    metric: str  # the name of its column
    maximize: bool


@dataclass(frozen=True)
class Question:
    """Which config is best: by which metric, among which configs, and within which limits."""

    objective: Objective | None = None
    is_objective_default: bool = False  # nobody named it, so the main metric of a result file replaces it
    each: list[str] | None = None  # the axes that make a workload. With None, a baseline's configs make one
    require: str | None = None  # a config that fails this never wins
    implied: list[str] = field(default_factory=list)  # clauses that hold unless `require` limits their column
    # The metrics that say how much work was done, each with the least share of any rival's that can win.
    amounts: dict[str, float] = field(default_factory=dict)
    # The metrics in which rivals must be equal if only their set-ups differ, each with what to do otherwise.
    alike: dict[str, str] = field(default_factory=dict)
    where: str | None = None  # the last start asked for the best config that meets this
    costs: dict[str, Better | None] = field(default_factory=dict)  # the metrics to state beside a winner
    largest: str | None = None  # a winner has the largest value of this axis; the objective breaks ties

    @property
    def ranked(self) -> list[str]:
        """The metrics that configs are compared by: the objective and the costs."""
        return [*([self.objective.metric] if self.objective else []), *self.costs]

    @property
    def judged(self) -> list[str]:
        """The columns that decide who wins: the objective, and those of `require` and `where`."""
        limits = [
            constraint.parse(text, may_name_baseline=True) for text in (self.require, self.where) if text
        ]
        names = [clause.column for limit in limits for clause in limit.clauses]
        return [*([self.objective.metric] if self.objective else []), *names]


def directions(costs: Mapping[str, str]) -> dict[str, Better | None]:
    """Read a sweep's `costs`."""
    if not isinstance(costs, Mapping):
        raise BadInput(f"costs= takes a dict such as {{'kl': 'lower'}}, not {costs!r}")
    for name, better in costs.items():
        if not isinstance(name, str) or better not in list(Better):
            raise BadInput(f"the cost {name!r} is better if 'lower' or 'higher', not {better!r}")
    return {name: Better(better) for name, better in costs.items()}
