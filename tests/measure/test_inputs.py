"""`measure.time(inputs=)` by itself: the arguments that calls get, and which calls are checked."""

import time
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import measure
from orchestrator.measure.calls import FreshCalls
from orchestrator.measure.checked_calls import CallLog
from orchestrator.measure.outputs import Tolerance
from orchestrator.outputs.calls import CHECKED


@pytest.mark.parametrize("mode", ["call", "kernel"])
def test_each_call_gets_fresh_arguments_that_are_made_outside_the_timing(mode):
    def make():
        time.sleep(0.05)
        return ([3, 1, 2],)

    def sort(data):
        seen.append(list(data))
        data.sort()

    seen = []
    assert measure.time(sort, inputs=make, mode=mode, warmup=2, samples=3) < 25
    assert seen == [[3, 1, 2]] * 5


def test_a_call_s_arguments_and_result_are_freed_before_the_next_are_made():
    def make():
        assert all(reference() is None for reference in earlier)
        x = np.ones(10)
        earlier.append(weakref.ref(x))
        return (x,)

    def double(x):
        y = 2 * x
        earlier.append(weakref.ref(y))
        return y

    earlier = []
    measure.time(double, inputs=make, warmup=3, samples=4)
    assert len(earlier) == 14


@pytest.mark.parametrize("size", [10, 10_000])
def test_the_memory_that_a_call_is_handed_holds_no_answer(size):
    def make():
        x = np.random.rand(size)
        np.multiply(x, 2)
        return (x,)

    def lazy(x):
        y = np.empty_like(x)
        is_right.append(np.array_equal(y[4:] / 2, x[4:]))
        return y

    is_right = []
    lazy(*make())
    assert is_right.pop()
    measure.time(lazy, inputs=make, warmup=1, samples=20)
    assert not any(is_right[1:])


def checked_places(count):
    def make():
        return (np.random.randint(2**31),)

    log, drawn = CallLog("time", "make", 1, Tolerance(), CHECKED), []
    calls = FreshCalls(drawn.append, make, log)
    calls.check_among(count)
    for _ in range(count):
        calls.call()
    seeded = [np.random.RandomState(seed).randint(2**31) for seed in log.seeds]
    assert len(set(drawn)) == count
    return [drawn.index(value) for value in seeded]


@given(st.integers(CHECKED, 120))
def test_the_seeded_inputs_are_spread_over_the_calls_and_one_is_near_the_end(count):
    places = checked_places(count)
    assert places == sorted(set(places)) and len(places) == CHECKED
    assert count - 1 - places[-1] <= max(2, 0.05 * count)
    assert max(np.diff([0, *places])) <= 2 * count / 7 + 2


def test_the_places_cannot_be_told_from_the_seed():
    assert len({tuple(checked_places(100)) for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": (1,)}, "takes a function"),
        ({"inputs": lambda: np.ones(3)}, "must return a tuple of arguments, not a ndarray"),
        ({"rtol": 0.1}, "needs inputs="),
        ({"inputs": tuple, "atol": -1}, "atol must be"),
        ({"inputs": tuple, "atol": 1, "check": max}, "one or the other"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        measure.time(lambda *_: None, **arguments)
