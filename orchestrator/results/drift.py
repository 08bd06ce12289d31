"""Finding configs whose own speed drifts. Pairing cannot cancel that, and it makes verdicts too sure."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from orchestrator.model.plan import Plan
from orchestrator.stats.difference import Series, is_positive
from orchestrator.stats.drift import persistence, trend

TREND_RISK = 0.01  # of finding a trend in a sweep that has none
WIDESPREAD_Z = 2.5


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
