import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.stats.intervals import difference, estimate, look_share
from orchestrator.stats.verdict import ErrorBudget, paired

FIXED = ErrorBudget(comparisons=1, tolerance=0.02, sequential=False)
times = st.floats(0.01, 100)


def against_one(values, budget=FIXED, maximize=False):
    return paired([(value, 1.0) for value in values], maximize, budget)


@given(st.lists(times, min_size=2, max_size=12, unique=True))
def test_the_interval_is_students(values):
    expected = stats.t.interval(0.95, len(values) - 1, sum(values) / len(values), stats.sem(values))
    assert estimate(values).interval(0.05) == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_the_unpaired_interval_is_no_narrower_than_welchs():
    a, b = [1.0, 1.2, 1.1, 1.3], [2.0, 2.9, 2.2]
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (high - low) / 2 <= difference(estimate(a), estimate(b)).half_width(0.05) < high - low


def test_all_looks_together_spend_no_more_than_the_error_rate():
    assert 0.99 < sum(map(look_share, range(2, 10_000))) <= 1


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0.50, 0.51, 0.49], "faster"),
        ([2.00, 2.02, 1.98], "slower"),
        ([1.001, 0.999, 1.0], "same"),
        ([0.990, 0.9901, 0.9899], "same"),  # certainly faster, and certainly by less than the tolerance
        ([0.7, 1.2, 0.9], "unclear"),
        ([0.1], "unclear"),
    ],
)
def test_verdicts(values, verdict):
    assert against_one(values).verdict == verdict


def test_many_comparisons_ask_for_more_evidence():
    values = [0.90, 0.92, 0.91]
    crowded = against_one(values, ErrorBudget(1000, 0.02, sequential=False))
    assert (against_one(values).verdict, crowded.verdict) == ("faster", "unclear")
    assert 3 < crowded.repeats_needed() < 10


@given(st.lists(st.tuples(times, times), min_size=1, max_size=8))
def test_maximizing_a_rate_is_minimizing_its_time(pairs):
    by_time, by_rate = paired(pairs, False, FIXED), paired([(1 / a, 1 / b) for a, b in pairs], True, FIXED)
    assert math.isclose(by_time.speedup, by_rate.speedup)
