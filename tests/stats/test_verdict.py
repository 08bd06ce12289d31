import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.stats.difference import decimal_step, paired
from orchestrator.stats.intervals import estimate, look_share, welch
from orchestrator.stats.verdict import benjamini_hochberg, error_budget

times = st.floats(0.01, 100)
EXACT = 1.0000001  # so that no series looks rounded


def judged(values, baseline=None, rule=VerdictRule.FDR, comparisons=1, maximize=False):
    policy = RepeatPolicy(repeats=len(values), sequential=False, rule=rule, tolerance=rule.default_tolerance)
    reference = dict(enumerate(baseline or [EXACT] * len(values)))
    difference = paired(reference, {"v": dict(enumerate(values))}, maximize, rule)["v"]
    return error_budget(policy, comparisons, [difference]), difference


def speedup(*arguments, **how):
    budget, difference = judged(*arguments, **how)
    return budget.speedup(difference)


@given(st.lists(times, min_size=2, max_size=12, unique=True))
def test_the_interval_is_students(values):
    expected = stats.t.interval(0.95, len(values) - 1, sum(values) / len(values), stats.sem(values))
    assert estimate(values).interval(0.05) == pytest.approx(expected, rel=1e-6, abs=1e-9)


@given(st.lists(times, min_size=2, max_size=12))
def test_the_interval_of_a_positive_mean_is_positive_and_holds_it(values):
    low, high = estimate(values).positive_interval(0.02)
    assert 0 < low <= estimate(values).mean <= high


def test_the_positive_interval_covers_skewed_times():
    rng = random.Random(0)
    intervals = [
        estimate([rng.lognormvariate(0, 0.3) for _ in range(3)]).positive_interval(0.05) for _ in range(2000)
    ]
    assert 0.93 < sum(low <= math.exp(0.3**2 / 2) <= high for low, high in intervals) / 2000 < 0.97


def test_the_unpaired_interval_is_no_narrower_than_welchs():
    a, b = [1.0, 1.2, 1.1, 1.3], [2.0, 2.9, 2.2]
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (high - low) / 2 <= welch(estimate(a), estimate(b)).half_width(0.05) < high - low


def test_all_looks_of_the_strict_rule_together_spend_no_more_than_the_error_rate():
    assert 0.99 < sum(map(look_share, range(2, 10_000))) <= 1


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=20))
def test_benjamini_hochberg_agrees_with_scipy(p_values):
    level, count = benjamini_hochberg(p_values, len(p_values))
    adjusted = stats.false_discovery_control(p_values)
    assert (
        sum(adjusted < 0.05 - 1e-12)
        <= count
        == sum(p <= level for p in p_values)
        <= sum(adjusted <= 0.05 + 1e-12)
    )


@pytest.mark.parametrize(
    ("values", "default", "strict"),
    [
        ([0.50, 0.51, 0.49], "faster", "faster"),
        ([2.00, 2.02, 1.98], "slower", "slower"),
        ([1.001, 0.999, 1.0], "same", "same"),
        ([0.990, 0.9901, 0.9899], "same", "same"),  # certainly faster, and certainly by very little
        ([1.0, 1.01, 1.02], "same", "unclear"),  # shown to be within 4%, but not within 2%
        ([1.0300, 1.0301, 1.0299], "slower", "slower"),  # within 4%, but the estimate is beyond 2%
        ([0.7, 1.2, 0.9], "unclear", "unclear"),
        ([0.1], "unclear", "unclear"),
    ],
)
def test_verdicts(values, default, strict):
    assert (speedup(values).verdict, speedup(values, rule=VerdictRule.STRICT).verdict) == (default, strict)


@pytest.mark.parametrize("rule", [VerdictRule.FDR, VerdictRule.STRICT])
def test_rounded_values_are_never_certain(rule):
    found = speedup([11, 11, 11], [10, 10, 10], rule)
    assert found.verdict == "unclear" and found.low < 10 / 11 and found.high > 1
    assert speedup([10, 10, 10], [10, 10, 10], rule).verdict == "unclear"  # they may be 9.5 and 10.5
    assert speedup([20, 20, 20], [10, 10, 10], rule).verdict == "slower"
    assert speedup([1000, 1000, 1000], [1000, 1000, 1000], rule).verdict == "same"


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([10, 11], 1),
        ([100.0, 200.0], 1),
        ([0.011, 10 / 1000], 0.001),
        ([0.1 + 0.2, 1.5], 0.1),
        ([1 / 3], 0),
        ([1e9], 0),
    ],
)
def test_the_step_of_a_metric(values, step):
    assert decimal_step(values) == pytest.approx(step)


def test_a_comparison_is_never_quieter_than_its_block():
    reference, quiet = dict.fromkeys(range(3), EXACT), dict(enumerate([1.03, 1.0301, 1.0299]))
    rng = random.Random(0)
    noisy = {name: {repeat: rng.gauss(1, 0.05) for repeat in range(3)} for name in "abc"}
    alone, among = (
        paired(reference, {"q": quiet} | more, False, VerdictRule.FDR)["q"] for more in ({}, noisy)
    )
    assert among.gain.error > 50 * alone.gain.error


def test_a_stray_repeat_is_left_out_and_counted():
    values = [1.001, 0.999, 1.25, 1.002, 0.998, 1.0]
    budget, difference = judged(values)
    assert (budget.verdict(difference), difference.strays, difference.repeats) == ("same", 1, 6)
    assert judged([1.0, 1.25] * 3)[1].strays == 0  # half the repeats are no strays
    assert speedup(values, rule=VerdictRule.STRICT).verdict == "unclear"


@pytest.mark.parametrize("rule", [VerdictRule.FDR, VerdictRule.STRICT])
def test_many_comparisons_ask_for_more_evidence(rule):
    values = [0.90, 0.92, 0.91]
    budget, difference = judged(values, rule=rule, comparisons=1000)
    assert (speedup(values, rule=rule).verdict, budget.verdict(difference)) == ("faster", "unclear")
    assert 3 < budget.repeats_needed(difference) < 10


def test_a_comparison_is_given_up_only_when_no_verdict_is_within_reach():
    def is_hopeless(noise):
        values = [1 + noise * wobble for wobble in (-1, 1, 0, -1, 1, 0.001)]
        _, difference = judged(values)
        return error_budget(replace(RepeatPolicy(), max_repeats=20), 10, [difference]).is_hopeless(difference)

    assert (is_hopeless(0.03), is_hopeless(0.08)) == (False, True)


@given(st.lists(st.tuples(times, times), min_size=1, max_size=5))
def test_maximizing_a_rate_is_minimizing_its_time(pairs):
    ours, theirs = map(list, zip(*pairs, strict=True))
    by_rate = speedup([1 / ms for ms in ours], [1 / ms for ms in theirs], maximize=True)
    assert math.isclose(speedup(ours, theirs).ratio, by_rate.ratio)
