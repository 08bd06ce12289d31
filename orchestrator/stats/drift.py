"""Noticing that repeats are not independent: a config's own speed wanders from one to the next."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, linear_regression

from orchestrator.model.plan import Plan
from orchestrator.model.values import is_positive
from orchestrator.stats.difference import Series
from orchestrator.stats.intervals import tail

TREND_RISK = 0.01  # of finding a trend in a sweep that has none
WIDESPREAD_Z = 2.5


def persistence(gains: Sequence[float]) -> float | None:
    """Return a z-score that is high if neighbouring repeats are alike (von Neumann's ratio)."""
    count = len(gains)
    mean = fmean(gains)
    squares = sum((gain - mean) ** 2 for gain in gains)
    if count < 3 or squares < 1e-20:
        return None
    ratio = sum((later - earlier) ** 2 for earlier, later in pairwise(gains)) / (2 * squares)
    return (1 - ratio) / math.sqrt((count - 2) / (count**2 - 1))


def trend(gains: Sequence[float]) -> tuple[float, float]:
    """Return how far a straight line through the repeats moves from first to last, and its p-value."""
    count = len(gains)
    if count < 4:
        return 0.0, 1.0
    slope, intercept = linear_regression(range(count), gains)
    squares = sum((gain - intercept - slope * index) ** 2 for index, gain in enumerate(gains))
    error = math.sqrt(squares / (count - 2) / (count * (count**2 - 1) / 12))
    return slope * (count - 1), 2 * tail(abs(slope), error, count - 2)


@dataclass(frozen=True)
class Drift:
    trends: dict[str, float]  # by variant: the factor by which its ratio to its baseline moved
    is_widespread: bool  # over the whole sweep, neighbouring repeats are more alike than chance allows


def find_drift(plan: Plan, values: Mapping[str, Series]) -> Drift:
    """Look at each variant's ratios to its baseline, in the order of the repeats."""
    trends = {}
    scores = defaultdict(list)  # by workload, whose variants all share the baseline's noise
    for key, baseline in plan.pairs.items():
        ours, theirs = values.get(key, {}), values.get(baseline, {})
        shared = [r for r in sorted(ours) if is_positive(ours[r]) and is_positive(theirs.get(r))]
        if len(shared) < 3:
            continue
        gains = [math.log(ours[repeat]) - math.log(theirs[repeat]) for repeat in shared]
        moved, p_value = trend(gains)
        if p_value < TREND_RISK / len(plan.pairs) and abs(moved) > math.log1p(plan.policy.tolerance):
            trends[key] = math.exp(abs(moved))
        score = persistence(gains)
        if score is not None:
            scores[baseline].append(score)
    means = [fmean(own) for own in scores.values()]
    return Drift(trends, bool(means) and sum(means) / math.sqrt(len(means)) > WIDESPREAD_Z)
