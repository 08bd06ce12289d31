"""`Conclusion`: a run's answer as data. The terminal, the report and the studies all show this one."""

from dataclasses import dataclass, field

from orchestrator.analysis.effects import VariantSummary
from orchestrator.model.config import Config
from orchestrator.model.plan import RepeatPolicy
from orchestrator.model.question import Better, Objective
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Speedup


@dataclass(frozen=True)
class Disqualified:
    """A config that has numbers, and may not win."""

    result: ConfigResult
    reason: str
    would_have_won: bool  # its figure is better than the winner's


@dataclass(frozen=True, eq=False)
class GroupOutcome:
    """How some configs came out against each other."""

    scope: Config  # the values that set these configs apart from the rest; empty if they are all
    baseline: ConfigResult | None
    winner: ConfigResult | None  # the best of those that may win. It is proven best only if it has no ties
    ties: list[ConfigResult] = field(default_factory=list)  # `same` or `unclear` against the winner
    beaten: list[ConfigResult] = field(default_factory=list)
    dropped: list[ConfigResult] = field(default_factory=list)  # by a race, or as not the largest
    screened: list[ConfigResult] = field(default_factory=list)  # they got no repeats, and are not ranked
    disqualified: list[Disqualified] = field(default_factory=list)
    failed: list[ConfigResult] = field(default_factory=list)  # without numbers
    front: list[ConfigResult] = field(default_factory=list)  # of the objective and the costs
    # The winner's speedup over each tied or beaten config, by that config's id.
    leads: dict[str, Speedup] = field(default_factory=dict, repr=False)
    # Each config's speedup over the baseline, in the metric that was asked about, if both may win.
    speedups: dict[str, Speedup] = field(default_factory=dict, repr=False)
    worse_costs: list[str] = field(default_factory=list)  # in which the winner is worse than the baseline
    better_costs: list[str] = field(default_factory=list)
    cheapest: dict[str, ConfigResult] = field(default_factory=dict)  # by cost, if it beats the winner in it
    # By cost, the best in the objective of the configs that save nearly as much as the cheapest.
    bargains: dict[str, ConfigResult] = field(default_factory=dict, repr=False)

    @property
    def is_unopposed(self) -> bool:
        """Whether the winner is the only config that was tried."""
        others = self.ties, self.beaten, self.dropped, self.screened, self.disqualified, self.failed
        return self.winner is not None and not any(others)


@dataclass(frozen=True, repr=False)
class Conclusion:
    objective: Objective | None
    workloads: list[GroupOutcome] = field(default_factory=list)  # empty without a baseline
    overall: GroupOutcome | None = None  # across workloads: without a baseline, or if that was asked for
    # Where `require` rules out some of a variant's workloads: the best of each variant's configs.
    operating_points: list[GroupOutcome] = field(default_factory=list)
    # Without a baseline: the configs of each size, if the grid has both numeric axes and others.
    sizes: list[GroupOutcome] = field(default_factory=list)
    variants: list[VariantSummary] = field(default_factory=list)
    require: str | None = None
    where: str | None = None
    problem: str | None = None  # why no winner can be named
    costs: dict[str, Better | None] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    policy: RepeatPolicy = field(default_factory=RepeatPolicy)
    words: str = field(default="", compare=False)  # the answer as text, in the conclusion of a `Run`

    def __repr__(self) -> str:
        return self.words or super().__repr__()

    @property
    def standings(self) -> list[GroupOutcome]:
        """The standings that answer the question, in which each config appears once."""
        return [self.overall] if self.overall else self.workloads

    @property
    def winners(self) -> list[ConfigResult]:
        """The winner of each workload that has one."""
        return [one.winner for one in self.workloads or self.standings if one.winner]
