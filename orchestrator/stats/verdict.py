"""Whether a difference is real. Every verdict and every tie in raysweep comes from an `ErrorBudget`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from orchestrator.model.plan import FIRST_REPEATS, RepeatPolicy, VerdictRule
from orchestrator.model.status import TextEnum
from orchestrator.stats.difference import SLACK, STRAY_GAP, Difference, Scale, at_least_rounding, strays_of
from orchestrator.stats.intervals import (
    ALPHA,
    coin_tail,
    estimate,
    interval_alpha,
    look_share,
    quantile,
    tail,
)

HORIZON = 1000  # repeats beyond which a question counts as out of reach
# The share of the error rate for each look under the default rule. Looks at nested data are correlated, so
# 18 such shares spend about the whole rate.
FLAT_LOOK = 0.1
SAME_EASE = 1.25  # `same` may spend this much more, since its estimate must also be within half the bound
FEWEST_TO_GIVE_UP = 5  # repeats
LUCK = 0.6  # the standard errors by which an estimate may yet move the helpful way
TYPICAL_MARGIN = 1.5  # on the variance that is typical of the sweep
# The chance, in one round, that some config is dropped although it beats the leader by the margin.
ROUND_RISK = 0.01


class Verdict(TextEnum):
    FASTER = "faster"
    SAME = "same"
    UNCLEAR = "unclear"
    SLOWER = "slower"

    @property
    def is_tie(self) -> bool:
        return self in (Verdict.SAME, Verdict.UNCLEAR)

    @property
    def opposite(self) -> "Verdict":
        """The verdict on the same two configs, seen from the other."""
        return {Verdict.FASTER: Verdict.SLOWER, Verdict.SLOWER: Verdict.FASTER}.get(self, self)


def direction(difference: Difference) -> Verdict:
    return Verdict.FASTER if difference.gain.mean > 0 else Verdict.SLOWER


@dataclass(frozen=True)
class Speedup:
    """A judged comparison. The ratio is above 1 if the config is better than its reference."""

    ratio: float | None  # None unless the metric is positive throughout
    low: float | None  # the 95% interval; None with one repeat
    high: float | None
    verdict: Verdict

    @property
    def inverse(self) -> "Speedup":
        """The reference against the config."""
        ratio, low, high = (invert(value) for value in (self.ratio, self.high, self.low))
        return Speedup(ratio, low, high, self.verdict.opposite)


def invert(value: float | None) -> float | None:
    return None if value is None else 1 / value if value else math.inf


def exp(value: float) -> float:
    return math.exp(value) if value < 700 else math.inf


class ErrorBudget(ABC):
    """What it takes to be called faster, slower or the same, among comparisons that share an error rate."""

    def __init__(self, policy: RepeatPolicy, comparisons: int) -> None:
        self.policy = policy
        self.comparisons = max(1, comparisons)

    def verdict(self, difference: Difference) -> Verdict:
        """Judge one of the comparisons."""
        is_shown = self._usual_repeats_show(difference) or self._strays_show(difference)
        return direction(difference) if is_shown else self._test(difference)

    @abstractmethod
    def _test(self, difference: Difference) -> Verdict:
        """Judge a comparison by its estimate and that estimate's error."""

    def _usual_repeats_show(self, difference: Difference) -> bool:
        return difference.usual is not None and not self._test(difference.usual).is_tie

    def _strays_show(self, difference: Difference) -> bool:
        """Return whether strays recur on one side so often that they make a difference by themselves."""
        return False

    def is_hopeless(self, difference: Difference) -> bool:
        """Return whether an unclear comparison should get no more repeats."""
        return False

    def is_sequential(self, difference: Difference) -> bool:
        """Return whether this is one look among several. A look at a fixed sweep that still runs is one."""
        return self.policy.sequential or difference.repeats != self.policy.repeats

    def speedup(self, difference: Difference) -> Speedup:
        """Return the verdict with the interval, which is for this one comparison and so asks for less."""
        verdict, gain = self.verdict(difference), difference.gain
        if not difference.is_ratio:
            return Speedup(None, None, None, verdict)
        if not gain.degrees:
            return Speedup(exp(gain.mean), None, None, verdict)
        alpha = interval_alpha(self.is_sequential(difference) and not self._strays_show(difference))
        half = gain.half_width(alpha)
        if difference.is_noiseless:  # no number of equal values tells where in a step the truth lies
            half = max(half, difference.rounding)
        low, high = gain.mean - half, gain.mean + half
        if difference.usual and self._usual_repeats_show(difference):  # the strays only add to their gain
            least = max(0.0, abs(difference.usual.gain.mean) - difference.usual.gain.half_width(alpha))
            low, high = (max(low, least), high) if gain.mean > 0 else (low, min(high, -least))
        return Speedup(exp(gain.mean), exp(low), exp(high), verdict)

    def repeats_needed(self, difference: Difference) -> int | None:
        """Return how many repeats would give a verdict, if the mean and the spread stayed as they are."""
        repeats = difference.repeats
        while difference.gain.degrees and repeats < HORIZON:
            repeats += 1 + repeats // 20
            if self.verdict(difference.with_repeats(repeats)) is not Verdict.UNCLEAR:
                return repeats
        return None

    def room_for_same(self, difference: Difference) -> float:
        """Return the gain within which `same` must show the truth. Rounding can hide a step of it."""
        return math.log1p(self.policy.tolerance) - difference.rounding


class StrictBudget(ErrorBudget):
    """Limits the chance of any false verdict: each comparison gets an equal part of the rate (Bonferroni)."""

    def _test(self, difference: Difference) -> Verdict:
        look = look_share(max(2, difference.repeats)) if self.is_sequential(difference) else 1
        size = abs(difference.gain.mean)
        half = difference.gain.half_width(ALPHA / self.comparisons * look)
        if size + half <= self.room_for_same(difference):
            return Verdict.SAME
        return direction(difference) if size > half else Verdict.UNCLEAR


class DiscoveryBudget(ErrorBudget):
    """Limits the share of false verdicts (Benjamini–Hochberg), for `same` and for differences apart.

    The estimate picks the claim to test: `same` within half the tolerance, and a difference beyond it.
    """

    def __init__(self, policy: RepeatPolicy, comparisons: int, differences: Collection[Difference]) -> None:
        super().__init__(policy, comparisons)
        self.zone = math.log1p(policy.tolerance / 2)
        variances = [d.gain.error**2 * (d.repeats - d.strays) for d in differences if d.gain.degrees]
        self._typical_variance = median(variances) if variances else 0.0
        small = [self.p_same(d) for d in differences if abs(d.gain.mean) <= self.zone]
        large = [
            min(self.p_different(one) for one in (d, d.usual) if one and abs(one.gain.mean) > self.zone)
            for d in differences
            if abs(d.gain.mean) > self.zone
        ]
        self._same_level, same_count = benjamini_hochberg(small, self.comparisons)
        self._different_level, different_count = benjamini_hochberg(large, self.comparisons)
        self._unclear_share = 1 - (same_count + different_count) / self.comparisons

    def _test(self, difference: Difference) -> Verdict:
        if abs(difference.gain.mean) <= self.zone:
            return Verdict.SAME if self.p_same(difference) <= self._same_level else Verdict.UNCLEAR
        is_shown = self.p_different(difference) <= self._level_to_differ(difference)
        return direction(difference) if is_shown else Verdict.UNCLEAR

    def _strays_show(self, difference: Difference) -> bool:
        """A disturbance hits either side alike. This is asked once, after the last repeat."""
        gain, last = difference.gain, self.policy.repeats or self.policy.max_repeats
        if not difference.counted_strays or difference.repeats < last or abs(gain.mean) <= self.zone:
            return False
        by_chance = coin_tail(difference.counted_strays[0], sum(difference.counted_strays))
        return max(by_chance, 2 * tail(abs(gain.mean), gain.error, gain.degrees)) <= ALPHA / self.comparisons

    def _level_to_differ(self, difference: Difference) -> float:
        """True gains ease the level of all differences, which a gate on `slower` must not profit from."""
        is_guarded = self.policy.guards_slower and direction(difference) is Verdict.SLOWER
        return ALPHA / self.comparisons if is_guarded else self._different_level

    def look(self, difference: Difference) -> float:
        """Return the share of the error rate that this look may spend."""
        if not self.is_sequential(difference):
            return 1.0
        return FLAT_LOOK if difference.repeats >= FIRST_REPEATS else look_share(2)

    def p_same(self, difference: Difference) -> float:
        """Return the p-value of "the truth is outside the tolerance"."""
        margin = self.room_for_same(difference) - abs(difference.gain.mean)
        look = min(1.0, SAME_EASE * self.look(difference))
        return tail(margin, difference.gain.error, difference.gain.degrees) / look

    def p_different(self, difference: Difference) -> float:
        """Return the p-value of "there is no difference".

        A comparison can look quiet by luck, as when processes come in two speeds. So it must also stand out
        from the noise that is typical of the sweep, or else point one way in nearly all of its repeats.
        """
        size, repeats = abs(difference.gain.mean), difference.repeats
        own = tail(size, difference.gain.error, difference.gain.degrees)
        typical = tail(size, math.sqrt(TYPICAL_MARGIN * self._typical_variance / repeats), math.inf)
        if typical > own:
            own = max(own, min(typical, coin_tail(round(difference.agreement * repeats), repeats)))
        return 2 * own / self.look(difference)

    def is_hopeless(self, difference: Difference) -> bool:
        """Return whether even the most repeats would give no verdict, with some luck granted.

        The luck is a move of the estimate in the helpful direction, and a verdict for every open comparison.
        """
        most = self.policy.max_repeats
        if difference.repeats < FEWEST_TO_GIVE_UP or not difference.gain.degrees:
            return False
        if difference.counted_strays:  # more repeats tell whether they recur
            return False
        size, luck = abs(difference.gain.mean), LUCK * difference.gain.error
        final_error = difference.with_repeats(most).gain.error
        looser = ALPHA * self._unclear_share
        to_differ = quantile((self._different_level + looser) * FLAT_LOOK, most - 1) * final_error
        to_be_same = quantile(2 * (self._same_level + looser) * FLAT_LOOK * SAME_EASE, most - 1) * final_error
        may_differ = size + luck >= to_differ
        may_be_same = max(0, size - luck) + to_be_same < self.room_for_same(difference)
        if difference.is_noiseless and size <= self.zone:  # equal values will never move out of the zone
            return not may_be_same
        return not may_differ and not may_be_same


class BetweenRunsBudget(DiscoveryBudget):
    """For two runs, which were not interleaved and so may have drifted apart as a whole.

    A difference must be shown to exceed half the tolerance. Each direction has its own error rate.
    """

    def look(self, difference: Difference) -> float:
        return 1.0  # neither run was stopped for how it compares with the other

    def p_different(self, difference: Difference) -> float:
        gain = difference.gain
        if not gain.degrees:
            return 1.0
        # Few repeats say little about the noise, so the typical config counts as one more degree of freedom.
        typical = self._typical_variance / difference.repeats
        variance = (gain.degrees * gain.error**2 + typical) / (gain.degrees + 1)
        error = max(math.sqrt(variance), difference.rounding / 2 / math.sqrt(difference.repeats))
        borrowed = 1 if self.comparisons > 2 else 0
        return tail(abs(gain.mean) - self.zone, error, gain.degrees + borrowed)


def benjamini_hochberg(p_values: Iterable[float], comparisons: int) -> tuple[float, int]:
    """Return the level at or below which a p-value is a verdict, and how many are."""
    count = 0
    for rank, p_value in enumerate(sorted(p_values), 1):
        if p_value <= ALPHA * rank / comparisons:
            count = rank
    return ALPHA * max(1, count) / comparisons, count


def error_budget(policy: RepeatPolicy, comparisons: int, differences: Collection[Difference]) -> ErrorBudget:
    """Return the policy's budget for a family of comparisons, of which `differences` have been measured."""
    if policy.rule is VerdictRule.FDR:
        return DiscoveryBudget(policy, comparisons, differences)
    return StrictBudget(policy, comparisons)


def survivors(
    values: Mapping[str, Sequence[float]], maximize: bool, tolerance: float, entrants: int, resolution: float
) -> list[str]:
    """Return the leader, then each config that may yet beat it by half the tolerance.

    `values` holds the same repeats of each config, in the same order.
    """
    scale = Scale([value for series in values.values() for value in series], maximize, resolution)
    scores = {key: [scale.score(value) for value in series] for key, series in values.items()}
    leader, *others = sorted(scores, key=lambda key: -scale.score(fmean(values[key])))
    margin = math.log1p(tolerance / 2)
    kept = [leader]
    for key in others:
        gain = estimate([ours - theirs for ours, theirs in zip(scores[key], scores[leader], strict=True)])
        whole = scale.gain_in_means(values[key], values[leader])
        gain = whole if abs(whole.mean - gain.mean) > SLACK else gain
        gain = at_least_rounding(gain, scale.rounding(values[key], values[leader]), len(scores[key]))
        best_case = gain.mean + quantile(2 * ROUND_RISK / max(1, entrants - 1), gain.degrees) * gain.error
        if best_case > margin:
            kept.append(key)
    return kept


def misjudged(values: Mapping[str, Sequence[float]], leaders: Sequence[str], maximize: bool) -> list[str]:
    """Return the configs of a race that seemed beaten only until a leader's strays showed.

    `leaders` are the configs that have led, the present one last.
    """
    scale = Scale([value for series in values.values() for value in series], maximize, 0.0)
    has_strays = any(strays_of(dict(enumerate(map(scale.score, values.get(key, ()))))) for key in leaders)
    # Slow processes in half of the repeats are no strays, so a wide gap counts without them.
    to_beat = scale.score(fmean(values[leaders[-1]])) + (0 if has_strays else STRAY_GAP)
    return [key for key, series in values.items() if scale.score(fmean(series)) > to_beat]
