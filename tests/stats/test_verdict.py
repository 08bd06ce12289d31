import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.stats.between_runs import speedups
from orchestrator.stats.difference import decimal_step, paired
from orchestrator.stats.intervals import estimate, look_share, welch
from orchestrator.stats.verdict import benjamini_hochberg, error_budget

times = st.floats(0.01, 100)
EXACT = 1.0000001  # so that no series looks rounded


def judged(values, baseline=None, rule=VerdictRule.FDR, comparisons=1, maximize=False):
    policy = RepeatPolicy(repeats=len(values), sequential=False, rule=rule, tolerance=rule.default_tolerance)
    reference = dict(enumerate(baseline or [EXACT] * len(values)))
    difference = paired(reference, {"v": dict(enumerate(values))}, maximize, policy)["v"]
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
        paired(reference, {"q": quiet} | more, False, RepeatPolicy())["q"] for more in ({}, noisy)
    )
    assert among.gain.error > 50 * alone.gain.error


def test_a_stray_is_left_out_only_once_it_hardly_moves_the_mean():
    values = [1.001, 0.999, 1.25, 1.002, 0.998, 1.0]
    budget, difference = judged(values)
    assert (budget.verdict(difference), difference.strays) == ("unclear", 0)
    assert not budget.is_hopeless(difference)
    budget, difference = judged(values + [1.001, 0.999] * 4)
    assert (budget.verdict(difference), difference.strays, difference.repeats) == ("same", 1, 14)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("rule", [VerdictRule.FDR, VerdictRule.STRICT])
@given(usual=st.floats(0.05, 2), stray=st.floats(0.05, 20), strays=st.integers(1, 6), rest=st.integers(2, 20))
def test_the_speedup_and_the_verdict_agree_with_the_means(rule, maximize, usual, stray, strays, rest):
    values = [usual * (1 + 1e-4 * math.sin(n)) for n in range(rest)] + [stray] * strays
    found, mean = speedup(values, rule=rule, maximize=maximize), sum(values) / len(values) / EXACT
    ratio = mean if maximize else 1 / mean
    assert abs(math.log(found.ratio / ratio)) <= math.log(1.02) + 1e-9
    assert found.low <= found.ratio <= found.high
    if found.verdict == "faster":
        assert ratio > 1 and found.low >= 1
    if found.verdict == "slower":
        assert ratio < 1 and found.high <= 1


def test_strays_that_recur_on_one_side_are_the_configs_own():
    flaky, steady = [0.8001, 4.0001, 0.8002, 0.7999] * 5, [EXACT] * 20
    found = speedup(flaky)
    assert (found.verdict, found.ratio) == ("slower", pytest.approx(1 / 1.6, rel=1e-3))
    assert speedup(steady, flaky).verdict == "faster"
    assert speedup(flaky, flaky[1:] + flaky[:1]).verdict in ("same", "unclear")


def test_a_slow_stray_does_not_hide_that_the_usual_process_is_slower():
    found = speedup([1.1001, 1.1002, 1.0999] * 3 + [4.0])
    assert found.verdict == "slower" and found.high == pytest.approx(1 / 1.1, rel=1e-3)


def test_a_baselines_strays_count_in_repeats_that_the_variant_lacks():
    flaky = dict(enumerate([80.01, 80.02, 79.99, 400.01] * 5))
    difference = paired(flaky, {"v": {0: 100.01, 1: 100.02, 2: 99.99}}, False, RepeatPolicy())["v"]
    assert math.exp(difference.gain.mean) == pytest.approx(1.6, rel=1e-3)


def test_two_runs_are_compared_by_their_means():
    old, new = [100.01, 99.98] * 10, [10.001, 10.002] * 9 + [1000.1, 1000.2]
    found = speedups({"c": (old, new)}, False, RepeatPolicy())["c"]
    assert (found.verdict, found.ratio) == ("unclear", pytest.approx(100 / 109, rel=1e-3))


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


@given(st.lists(st.tuples(st.floats(0.9, 1.1), st.floats(2, 2.4)), min_size=1, max_size=5))
def test_maximizing_a_rate_is_minimizing_its_time(pairs):
    ours, theirs = map(list, zip(*pairs, strict=True))
    by_rate = speedup([1 / ms for ms in ours], [1 / ms for ms in theirs], maximize=True)
    assert math.isclose(speedup(ours, theirs).ratio, by_rate.ratio)
