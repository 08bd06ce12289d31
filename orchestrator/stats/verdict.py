"""Whether one config is really faster than another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from orchestrator.stats.intervals import ALPHA, Estimate, difference, estimate, interval_alpha, look_share

HORIZON = 1000  # repeats beyond which a question counts as out of reach


@dataclass(frozen=True)
class ErrorBudget:
    """What it takes to be called faster, slower or the same."""

    comparisons: int  # the error rate is shared among them
    tolerance: float
    sequential: bool

    def alpha(self, n: int) -> float:
        return ALPHA / max(1, self.comparisons) * (look_share(max(2, n)) if self.sequential else 1)


@dataclass(frozen=True)
class Comparison:
    gain: Estimate  # of the logarithm of the speedup
    n: int
    budget: ErrorBudget

    @property
    def speedup(self) -> float:
        return exp(self.gain.mean)

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """The 95% interval of this one speedup. The verdict asks for more, as it is one of many."""
        half = self.gain.half_width(interval_alpha(self.budget.sequential))
        return (exp(self.gain.mean - half), exp(self.gain.mean + half)) if self.n > 1 else (None, None)

    @property
    def verdict(self) -> str:
        size, half = abs(self.gain.mean), self.gain.half_width(self.budget.alpha(self.n))
        if size + half <= math.log1p(self.budget.tolerance):
            return "same"
        if size > half:
            return "faster" if self.gain.mean > 0 else "slower"
        return "unclear"

    def repeats_needed(self) -> int | None:
        """How many repeats would give a verdict, if mean and spread stayed as they are."""
        n = self.n
        while 1 < n < HORIZON:
            n += 1 + n // 20
            gain = Estimate(self.gain.mean, self.gain.error * math.sqrt(self.n / n), n - 1)
            if Comparison(gain, n, replace(self.budget, sequential=True)).verdict != "unclear":
                return n
        return None


def exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf


def is_ratio(value: Any) -> TypeGuard[float]:
    """Whether a speedup can be formed from `value`."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def paired(pairs: Sequence[tuple[float, float]], maximize: bool, budget: ErrorBudget) -> Comparison:
    """From (variant, baseline) values that share a GPU and a moment, which then cancel."""
    sign = 1 if maximize else -1
    gains = [sign * (math.log(variant) - math.log(baseline)) for variant, baseline in pairs]
    return Comparison(estimate(gains), len(gains), budget)


def unpaired(new: Sequence[float], old: Sequence[float], maximize: bool, budget: ErrorBudget) -> Comparison:
    better, worse = (
        estimate([math.log(v) for v in side]) for side in ((new, old) if maximize else (old, new))
    )
    return Comparison(difference(better, worse), min(len(new), len(old)), budget)
