"""Student intervals that stay valid when the number of repeats depends on the results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

ALPHA = 0.05
# Stopping when an interval looks narrow favours intervals that are too narrow. Spending less than half
# of the error rate brings their coverage back to 95% (benchmarks/verdicts.py).
ADAPTIVE_SHARE = 0.4
# The share of the error rate that the look after n repeats may spend. With the tail below they sum to 1, so
# one may look after every repeat, under any cap. Most goes to 4, the first with power for a large effect.
EARLY_LOOKS = {2: 0.01, 3: 0.11, 4: 0.30, 5: 0.14, 6: 0.09, 7: 0.07, 8: 0.06}


def look_share(n: int) -> float:
    """Return the share of the strict rule's error rate that the look after `n` repeats may spend."""
    left, last = 1 - sum(EARLY_LOOKS.values()), max(EARLY_LOOKS)
    return EARLY_LOOKS.get(n) or left * last / (n * (n - 1))


def interval_alpha(sequential: bool) -> float:
    """Return the error rate at which an interval covers the truth 95% of the time."""
    return ALPHA * (ADAPTIVE_SHARE if sequential else 1)


@lru_cache(maxsize=4096)
def quantile(alpha: float, degrees: float) -> float:
    """Return how many standard errors a two-sided interval at this error rate reaches."""
    from scipy.special import stdtrit  # here, so that a mistyped axis is refused without this import

    return -float(stdtrit(degrees, alpha / 2))


@lru_cache(maxsize=2**16)  # a running sweep asks again about every comparison that has not changed
def tail(distance: float, error: float, degrees: float) -> float:
    """Return the chance that noise alone carries a mean further than `distance` in one direction."""
    from scipy.special import stdtr

    if not degrees:
        return 1.0
    if not error:
        return 0.0 if distance > 0 else 1.0
    if math.isinf(degrees):
        return math.erfc(distance / error / math.sqrt(2)) / 2
    return float(stdtr(degrees, -distance / error))


@lru_cache(maxsize=4096)
def coin_tail(heads: int, tosses: int) -> float:
    """Return the chance of at least this many heads."""
    return sum(math.comb(tosses, count) for count in range(heads, tosses + 1)) / 2**tosses


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float  # standard error
    degrees: float  # of freedom; 0 where there is no interval

    def half_width(self, alpha: float) -> float:
        return quantile(alpha, self.degrees) * self.error if self.degrees else math.inf

    def interval(self, alpha: float) -> tuple[float, float] | tuple[None, None]:
        half = self.half_width(alpha)
        return (self.mean - half, self.mean + half) if math.isfinite(half) else (None, None)

    def positive_interval(self, alpha: float) -> tuple[float, float] | tuple[None, None]:
        """Return the interval of a mean that cannot be negative: Student's, for the mean's logarithm."""
        half = self.half_width(alpha)
        if not half or not math.isfinite(half):
            return self.interval(alpha)
        factor = math.exp(half / self.mean)
        return self.mean / factor, self.mean * factor


def estimate(values: Sequence[float]) -> Estimate:
    """Return the mean of independent values, with its standard error."""
    n = len(values)
    if not all(map(math.isfinite, values)):
        return Estimate(sum(values) / n, math.nan, 0)
    if min(values) == max(values):  # exactly, with no rounding from the sum
        return Estimate(values[0], 0.0, n - 1)
    mean = math.fsum(value / n for value in values)
    return Estimate(mean, math.hypot(*(value - mean for value in values)) / math.sqrt(n * (n - 1)), n - 1)


def welch(a: Estimate, b: Estimate) -> Estimate:
    """Return a - b for independent samples, with Welch's degrees of freedom."""
    error = math.hypot(a.error, b.error)
    if not a.degrees or not b.degrees or not error:
        return Estimate(a.mean - b.mean, error, min(a.degrees, b.degrees))
    degrees = 1 / ((a.error / error) ** 4 / a.degrees + (b.error / error) ** 4 / b.degrees)
    # Rounded down: from three repeats a side, the formula is too generous far out in the tail.
    return Estimate(a.mean - b.mean, error, math.floor(degrees + 1e-9))
