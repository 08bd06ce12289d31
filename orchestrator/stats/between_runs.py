"""Judging the same configs in two runs, or in many, whose steps are found by binary segmentation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import mul
from statistics import fmean

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.model.values import is_positive
from orchestrator.stats.difference import Scale, unpaired
from orchestrator.stats.intervals import ALPHA, Estimate
from orchestrator.stats.verdict import BetweenRunsBudget, ErrorBudget, Speedup, StrictBudget, Verdict, exp

Values = Sequence[float]
# Runs drift apart by more than their own repeats show. Before a history shows by how much, the drift is
# believed to be log-normal, with this median and this deviation of its logarithm.
DRIFT, DRIFT_DOUBT = 0.03, 0.5
RATE = 0.4 * ALPHA  # the rest is room for runs that drift by more than is usual
SMALLEST_STEP = math.log1p(0.02)
SHORTEST_STRETCH = 2  # points between two steps; one alone may be a disturbed run


def speedups(
    pairs: Mapping[str, tuple[Values, Values]], maximize: bool, policy: RepeatPolicy, resolution: float = 0.0
) -> dict[str, Speedup]:
    """Judge each config's (old, new) values. One whose values are not all positive is left out."""
    differences = {}
    for key, (old, new) in pairs.items():
        if old and new and all(is_positive(value) for value in (*old, *new)):
            differences[key] = unpaired(
                new, old, maximize, resolution, equal_noise=policy.rule is VerdictRule.FDR
            )
    budget: ErrorBudget
    if policy.rule is VerdictRule.FDR:
        budget = BetweenRunsBudget(policy, len(pairs), differences.values())
    else:
        budget = StrictBudget(policy, len(pairs))
    return {key: budget.speedup(difference) for key, difference in differences.items()}


def history_steps(moments: Sequence[Values], maximize: bool, histories: int) -> dict[int, Speedup]:
    """Return each proven step in one of several histories, by the index of the first moment after it."""
    points = [Scale(values, maximize, 0.0).level(values) for values in moments]
    edges = [0, *sorted(cuts(points, 0, RATE / histories)), len(points)]
    stretches = [[point.mean for point in points[a:b]] for a, b in pairwise(edges)]
    if len(stretches) < 2:
        return {}
    squares = sum((value - fmean(stretch)) ** 2 for stretch in stretches for value in stretch)
    reach = RunNoise(points, squares, len(points) - len(stretches)).reach(ALPHA)
    found = {}
    for index, (before, after) in zip(edges[1:], pairwise(stretches), strict=False):
        gain, half = fmean(after) - fmean(before), reach * math.sqrt(1 / len(before) + 1 / len(after))
        verdict = Verdict.FASTER if gain > 0 else Verdict.SLOWER
        found[index] = Speedup(exp(gain), exp(gain - half), exp(gain + half), verdict)
    return found


class RunNoise:
    """How far one run strays from its level: each possible deviation, weighted by belief and by the history.

    Three runs leave one degree of freedom, which by itself could not prove even a step of 10×.
    """

    def __init__(self, points: Sequence[Estimate], squares: float, degrees: int) -> None:
        """`points` are means of logarithms, and `squares` is their sum of squares about their levels."""
        own = math.sqrt(fmean(point.error**2 for point in points))
        usual = math.hypot(DRIFT, own)
        logs = {}
        for tenths in range(-40, 60):
            if (deviation := usual * math.exp(tenths / 10)) >= own:
                belief = -((tenths / 10 / DRIFT_DOUBT) ** 2) / 2
                logs[deviation] = belief - degrees * math.log(deviation) - squares / deviation**2 / 2
        likeliest = max(logs.values())
        self._weights = {deviation: math.exp(log - likeliest) for deviation, log in logs.items()}

    def chance(self, distance: float) -> float:
        """Return the chance that noise alone carries a run this far, in either direction."""
        tails = [math.erfc(distance / deviation / math.sqrt(2)) for deviation in self._weights]
        return sum(map(mul, tails, self._weights.values())) / sum(self._weights.values())

    def reach(self, alpha: float) -> float:
        """Return the distance that has this chance."""
        from scipy.optimize import brentq  # here, as it is slow to import

        return float(brentq(lambda distance: self.chance(distance) - alpha, 0, 10 * max(self._weights)))


def cuts(points: Sequence[Estimate], offset: int, alpha: float) -> Iterator[int]:
    """Yield where the level changes. Each end, and each stretch within, is tested against the rest."""
    count = len(points)
    if count < 2:
        return
    middle = fmean(point.mean for point in points)
    sums = [0.0, *accumulate(point.mean - middle for point in points)]
    squares = sum((point.mean - middle) ** 2 for point in points)

    def explained(stretch: tuple[int, int]) -> float:
        length = stretch[1] - stretch[0]
        return (sums[stretch[1]] - sums[stretch[0]]) ** 2 * count / (length * (count - length))

    ends = [(0, last) for last in range(1, count)]
    within = [(first, last) for first in range(1, count) for last in range(first + SHORTEST_STRETCH, count)]
    candidates = []
    for stretches in filter(None, (ends, within)):
        first, last = best = max(stretches, key=explained)
        noise = RunNoise(points, max(0, squares - explained(best)), count - 2)
        p_value = noise.chance(math.sqrt(explained(best))) * len(stretches) * (2 if within else 1)
        size = abs(sums[last] - sums[first]) * count / ((last - first) * (count - last + first))
        if p_value <= alpha and size > SMALLEST_STEP:
            candidates.append((p_value, best))
    if not candidates:
        return
    edges = sorted({0, *min(candidates)[1], count})
    yield from (offset + edge for edge in edges[1:-1])
    for first, last in pairwise(edges):
        yield from cuts(points[first:last], offset + first, alpha)
