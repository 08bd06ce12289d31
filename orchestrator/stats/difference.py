"""Measuring how much better one config is than another, with the uncertainty of that."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean, median

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.stats.intervals import Estimate, estimate, welch

MOST_DIGITS = 5  # a number with more significant digits than this is as good as exact
Series = Mapping[int, float]  # one config's values, by repeat

BORROWED_DEGREES = 2  # the most degrees of freedom that a comparison takes from the rest of its block
# A repeat is a stray if its ratio lies this far from the median, both in itself and in robust deviations.
STRAY_GAP, STRAY_DEVIATIONS = 0.09, 6
FEWEST_FOR_STRAYS = 6  # repeats, of which at most a third can be left out
# The most by which a speedup may differ from the ratio of the means. Beyond it, that ratio is the speedup.
SLACK = math.log1p(0.02)


def decimal_step(values: Collection[float]) -> float:
    """Return the largest of 1, 0.1, 0.01, … of which every value is a multiple, or 0 if they are exact."""
    largest = max(abs(value) for value in values)
    places = 0
    while 0 < largest * 10.0**places < 10**MOST_DIGITS and places < 100:
        if all(math.isclose(value, round(value, places), rel_tol=1e-12) for value in values):
            return 10.0**-places
        places += 1
    return 0.0


@dataclass(frozen=True)
class Difference:
    """How much better a config is than a reference."""

    gain: (
        Estimate  # the logarithm of the speedup; for values that are not all positive, a share of their size
    )
    repeats: int
    is_ratio: bool = True
    rounding: float = 0.0  # the gain that one step of the metric's rounding is worth
    is_noiseless: bool = False  # the repeats, if there are several, all gave the same gain
    strays: int = 0  # repeats that the estimate leaves out
    agreement: float = 1.0  # the share of paired repeats that point the same way as the estimate
    # If strays count: how many point the estimate's way, and how many the other.
    counted_strays: tuple[int, int] | None = None
    # What the usual repeats show, if the strays only add to it. Their spread must not hide that.
    usual: "Difference | None" = None

    def backed_by(self, usual: "Difference") -> "Difference":
        adds_to_it = usual.gain.mean * self.gain.mean > 0 and abs(usual.gain.mean) <= abs(self.gain.mean)
        return replace(self, usual=usual) if adds_to_it else self

    def with_repeats(self, repeats: int) -> "Difference":
        """Return what more repeats would give if the mean and the spread stayed as they are."""
        error = self.gain.error * math.sqrt(self.repeats / repeats)
        degrees = self.gain.degrees + repeats - self.repeats
        usual = self.usual and self.usual.with_repeats(repeats)
        return replace(self, gain=Estimate(self.gain.mean, error, degrees), repeats=repeats, usual=usual)


class Scale:
    """Turns a metric's values into scores, on which more is better and differences are relative."""

    def __init__(self, values: Collection[float], maximize: bool, resolution: float) -> None:
        self.is_ratio = min(values) > 0
        self._sign = 1 if maximize else -1
        self._size = fmean(abs(value) for value in values) or 1.0
        self._step = decimal_step(values) if self.is_ratio and not resolution else 0.0
        self._resolution = resolution  # as `Metric` has it

    def score(self, value: float) -> float:
        return self._sign * (math.log(value) if self.is_ratio else value / self._size)

    def about_mean(self, values: Collection[float]) -> list[float]:
        """Return scores whose mean is the score of the values' mean.

        The mean of plain scores is that of logarithms, in which a rare slow process weighs too little.
        """
        if not self.is_ratio:
            return [self.score(value) for value in values]
        mean = fmean(values)
        return [self.score(mean) + self._sign * (value / mean - 1) for value in values]

    def level(self, values: Collection[float]) -> Estimate:
        """Return one config's score. It is within `SLACK` of its mean's."""
        scores = [self.score(value) for value in values]
        is_skewed = abs(fmean(scores) - self.score(fmean(values))) > SLACK
        return estimate(self.about_mean(values) if is_skewed else scores)

    def gain_in_means(self, ours: Collection[float], theirs: Collection[float]) -> Estimate:
        """Return the gain of one mean over another, for values that are paired in order."""
        return estimate([a - b for a, b in zip(self.about_mean(ours), self.about_mean(theirs), strict=True)])

    def rounding(self, ours: Iterable[float], theirs: Iterable[float]) -> float:
        """Return what one step of rounding is worth in a comparison of two configs."""
        if not self._step:
            return self._resolution
        return self._step * math.sqrt((fmean(ours) ** -2 + fmean(theirs) ** -2) / 2)


def paired(
    reference: Series,
    others: Mapping[str, Series],
    maximize: bool,
    policy: RepeatPolicy,
    resolution: float = 0.0,
) -> dict[str, Difference]:
    """Compare configs with a reference repeat by repeat, so that what a block shares cancels.

    A config that has no repeat in common with the reference is left out. Strays are left out only where
    that hardly moves the estimate, so it never contradicts the two means.
    """
    others = {key: series for key, series in others.items() if not reference.keys().isdisjoint(series)}
    if not others:
        return {}
    scale = Scale(
        [value for series in (reference, *others.values()) for value in series.values()], maximize, resolution
    )
    scores = {repeat: scale.score(value) for repeat, value in reference.items()}
    gains = {}
    for key, series in others.items():
        gains[key] = {r: scale.score(value) - scores[r] for r, value in series.items() if r in scores}

    is_robust = policy.rule is VerdictRule.FDR
    kept = {key: without_strays(own) for key, own in gains.items()} if is_robust else gains
    block = block_variance(kept.values()) if is_robust else None
    slack = min(SLACK, math.log1p(policy.tolerance / 2))
    found = {}
    for key, own in kept.items():
        series, every = others[key], gains[key]
        if any(has_strays_beyond(side, every.keys(), STRAY_GAP) for side in (series, reference)):
            found[key] = unpaired(series.values(), reference.values(), maximize, resolution)
            continue
        gain = estimate(list(own.values()))
        is_noiseless = gain.error < 1e-12
        rounding = scale.rounding(series.values(), reference.values())
        if block and gain.degrees:
            variance, degrees = block
            error = max(gain.error, math.sqrt(variance / len(own)))
            gain = Estimate(gain.mean, error, min(degrees, gain.degrees + BORROWED_DEGREES))
        gain = at_least_rounding(gain, rounding, len(own))
        repeats = len(every)
        agreement = fmean(value * gain.mean > 0 for value in every.values())
        usual = Difference(
            gain, repeats, scale.is_ratio, rounding, is_noiseless, repeats - len(own), agreement
        )

        whole = scale.gain_in_means([series[r] for r in every], [reference[r] for r in every])
        if abs(whole.mean - gain.mean) <= slack:
            found[key] = usual
            continue
        sides = [(every[repeat] - gain.mean) * whole.mean > 0 for repeat in strays_of(every)]
        found[key] = Difference(
            at_least_rounding(whole, rounding, repeats),
            repeats,
            scale.is_ratio,
            rounding,
            agreement=fmean(value * whole.mean > 0 for value in every.values()),
            counted_strays=(sum(sides), len(sides) - sum(sides)) if sides else None,
        ).backed_by(usual)
    return found


def has_strays_beyond(values: Series, part: Collection[int], least: float = SLACK) -> bool:
    """Return whether a config's repeats outside a `part` hold strays, and move its mean by over `least`."""
    if len(part) >= len(values):
        return False
    scale = Scale(values.values(), maximize=True, resolution=0.0)
    shift = scale.score(fmean(values.values())) - scale.score(fmean(values[repeat] for repeat in part))
    if abs(shift) <= least:
        return False
    return not strays_of({repeat: scale.score(value) for repeat, value in values.items()}) <= set(part)


def unpaired(
    ours: Collection[float],
    reference: Collection[float],
    maximize: bool,
    resolution: float = 0.0,
    equal_noise: bool = False,
) -> Difference:
    """Compare values that have no repeats in common. `equal_noise` is for one config in two runs."""
    scale = Scale([*ours, *reference], maximize, resolution)
    rounding = scale.rounding(ours, reference)
    repeats = min(len(ours), len(reference))

    def between(one: Estimate, other: Estimate) -> Difference:
        gain = welch(one, other)
        if equal_noise and len(ours) == len(reference):  # with equal counts, this is robust to unequal noise
            gain = replace(gain, degrees=len(ours) + len(reference) - 2)
        is_noiseless = gain.error < 1e-12
        return Difference(
            at_least_rounding(gain, rounding, repeats), repeats, scale.is_ratio, rounding, is_noiseless
        )

    usual = between(*(estimate([scale.score(value) for value in side]) for side in (ours, reference)))
    whole = between(*(estimate(scale.about_mean(side)) for side in (ours, reference)))
    return usual if abs(whole.gain.mean - usual.gain.mean) <= SLACK else whole.backed_by(usual)


def at_least_rounding(gain: Estimate, rounding: float, repeats: int) -> Estimate:
    """Equal values do not show that there is no noise: rounding can hide up to half a step of it."""
    return replace(gain, error=max(gain.error, rounding / 2 / math.sqrt(repeats)))


def strays_of(scores: Series) -> set[int]:
    """Return the repeats that lie far from the others."""
    if len(scores) < FEWEST_FOR_STRAYS:
        return set()
    middle = median(scores.values())
    distances = {repeat: abs(score - middle) for repeat, score in scores.items()}
    deviation = 1.48 * median(distances.values())  # for normal noise, this is the standard deviation
    limit = max(STRAY_GAP, STRAY_DEVIATIONS * deviation)
    return {repeat for repeat, distance in distances.items() if distance > limit}


def without_strays(gains: Series) -> Series:
    """Return the usual repeats, if they are at least two thirds."""
    strays = strays_of(gains)
    if not strays or 3 * len(strays) > len(gains):
        return gains
    return {repeat: gain for repeat, gain in gains.items() if repeat not in strays}


def block_variance(gains: Iterable[Series]) -> tuple[float, int] | None:
    """Return the variance of one gain as all of a block's configs show it, and its degrees of freedom.

    It is the residual of a two-way analysis of variance, by config and by repeat.
    """
    residuals: dict[int, list[float]] = defaultdict(lambda: [0.0])  # by repeat; the 0 is the reference's
    degrees = 0
    for series in gains:
        mean = fmean(series.values())
        degrees += len(series) - 1
        for repeat, gain in series.items():
            residuals[repeat].append(gain - mean)
    squares = 0.0
    for values in residuals.values():
        mean = sum(values) / len(values)
        squares += sum((value - mean) ** 2 for value in values)
    return (2 * squares / degrees, degrees) if degrees else None
