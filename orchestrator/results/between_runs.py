"""Judging the same configs in two runs."""

from collections.abc import Mapping, Sequence

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.stats.difference import is_positive, unpaired
from orchestrator.stats.verdict import BetweenRunsBudget, ErrorBudget, Speedup, StrictBudget

Values = Sequence[float]


def speedups(
    pairs: Mapping[str, tuple[Values, Values]], maximize: bool, policy: RepeatPolicy
) -> dict[str, Speedup]:
    """Judge each config's (old, new) values. One whose values are not all positive is left out."""
    differences = {}
    for key, (old, new) in pairs.items():
        if old and new and all(is_positive(value) for value in (*old, *new)):
            differences[key] = unpaired(
                new, old, maximize, policy.rule, equal_noise=policy.rule is VerdictRule.FDR
            )
    budget: ErrorBudget
    if policy.rule is VerdictRule.FDR:
        budget = BetweenRunsBudget(policy, len(pairs), differences.values())
    else:
        budget = StrictBudget(policy, len(pairs))
    return {key: budget.speedup(difference) for key, difference in differences.items()}
