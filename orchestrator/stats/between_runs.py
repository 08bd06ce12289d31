"""Judging the same configs in two runs, or in many, whose steps are found by binary segmentation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.model.values import is_positive
from orchestrator.stats.difference import Scale, unpaired
from orchestrator.stats.intervals import ALPHA, Estimate, tail
from orchestrator.stats.verdict import BetweenRunsBudget, ErrorBudget, Speedup, StrictBudget, Verdict

Values = Sequence[float]
# Runs drift apart by more than their own repeats show. Until a history shows by how much, this is assumed,
# with the weight of so many points.
DRIFT, DRIFT_WEIGHT = 0.02, 2
RATE = 0.6 * ALPHA  # the rest is room for runs that drift by more than is assumed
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
    found = {}
    for step in steps(points, histories):
        gain, half = step.change.mean, step.change.half_width(ALPHA)
        verdict = Verdict.FASTER if gain > 0 else Verdict.SLOWER
        found[step.index] = Speedup(math.exp(gain), math.exp(gain - half), math.exp(gain + half), verdict)
    return found


@dataclass(frozen=True)
class LevelChange:
    index: int  # of the first point after it
    change: Estimate  # of the mean, from the stretch before it to the one after


def steps(points: Sequence[Estimate], histories: int) -> list[LevelChange]:
    """Return the proven steps in `points`, which are means of logarithms.

    The chance of any false step in all of the `histories` together is at most `ALPHA`.
    """
    edges = [0, *sorted(cuts(points, 0, RATE / histories)), len(points)]
    stretches = [[point.mean for point in points[a:b]] for a, b in pairwise(edges)]
    if len(stretches) < 2:
        return []
    squares = sum((value - fmean(stretch)) ** 2 for stretch in stretches for value in stretch)
    variance, degrees = noise(squares, len(points) - len(stretches), own_variance(points))
    found = []
    for index, (before, after) in zip(edges[1:], pairwise(stretches), strict=False):
        error = math.sqrt(variance * (1 / len(before) + 1 / len(after)))
        found.append(LevelChange(index, Estimate(fmean(after) - fmean(before), error, degrees)))
    return found


def own_variance(points: Sequence[Estimate]) -> float:
    return fmean(point.error**2 for point in points)


def noise(squares: float, degrees: int, own: float) -> tuple[float, int]:
    """Return the variance of one point, and its degrees of freedom, from the squares about the means."""
    assumed = DRIFT**2 + own
    if degrees and squares / degrees > assumed:  # the assumption must not make a noisy history look quiet
        return squares / degrees, degrees
    pooled = (squares + DRIFT_WEIGHT * assumed) / (degrees + DRIFT_WEIGHT)
    return max(own, pooled), degrees + DRIFT_WEIGHT


def cuts(points: Sequence[Estimate], offset: int, alpha: float) -> Iterator[int]:
    """Yield where the level changes. Each end, and each stretch within, is tested against the rest."""
    count = len(points)
    if count < 2:
        return
    middle, own = fmean(point.mean for point in points), own_variance(points)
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
        variance, degrees = noise(max(0, squares - explained(best)), count - 2, own)
        p_value = 2 * tail(math.sqrt(explained(best)), math.sqrt(variance), degrees) * 2 * len(stretches)
        size = abs(sums[last] - sums[first]) * count / ((last - first) * (count - last + first))
        if p_value <= alpha and size > SMALLEST_STEP:
            candidates.append((p_value, best))
    if not candidates:
        return
    edges = sorted({0, *min(candidates)[1], count})
    yield from (offset + edge for edge in edges[1:-1])
    for first, last in pairwise(edges):
        yield from cuts(points[first:last], offset + first, alpha)
