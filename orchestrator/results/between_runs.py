"""Judging the same configs in two runs, or in many."""

import math
from collections.abc import Mapping, Sequence

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.stats.difference import is_positive, unpaired
from orchestrator.stats.intervals import ALPHA, estimate
from orchestrator.stats.steps import steps
from orchestrator.stats.verdict import BetweenRunsBudget, ErrorBudget, Speedup, StrictBudget, Verdict

Values = Sequence[float]


def speedups(
    pairs: Mapping[str, tuple[Values, Values]], maximize: bool, policy: RepeatPolicy
) -> dict[str, Speedup]:
    """Judge each config's (old, new) values. One whose values are not all positive is left out."""
    differences = {}
    for key, (old, new) in pairs.items():
        if old and new and all(is_positive(value) for value in (*old, *new)):
            differences[key] = unpaired(new, old, maximize, equal_noise=policy.rule is VerdictRule.FDR)
    budget: ErrorBudget
    if policy.rule is VerdictRule.FDR:
        budget = BetweenRunsBudget(policy, len(pairs), differences.values())
    else:
        budget = StrictBudget(policy, len(pairs))
    return {key: budget.speedup(difference) for key, difference in differences.items()}


def history_steps(moments: Sequence[Values], maximize: bool, histories: int) -> dict[int, Speedup]:
    """Return each proven step in one of several histories, by the index of the first moment after it."""
    sign = 1 if maximize else -1
    points = [estimate([sign * math.log(value) for value in values]) for values in moments]
    found = {}
    for step in steps(points, histories):
        gain, half = step.change.mean, step.change.half_width(ALPHA)
        verdict = Verdict.FASTER if gain > 0 else Verdict.SLOWER
        found[step.index] = Speedup(math.exp(gain), math.exp(gain - half), math.exp(gain + half), verdict)
    return found
