"""Noticing that repeats are not independent: a config's own speed wanders from one to the next."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, linear_regression

from orchestrator.stats.intervals import tail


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
