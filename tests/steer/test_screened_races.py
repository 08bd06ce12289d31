"""Screenings choose a race's finalists, and are in none of its figures."""

import random
from collections import Counter

import pytest

from orchestrator import grid
from orchestrator.results.judge import Judge
from tests.kit import job_of
from tests.steer.made_up import ended, results_of, sweep_of


def raced(path, ms, count=30, **question):
    return ended(job_of(sweep_of(path, grid(n=range(count)), **question), best=True), ms)


def winner(state):
    (found,) = (result for result in results_of(state).results if result.role == "winner")
    return found


@pytest.mark.parametrize("seed", range(3))
def test_few_configs_get_repeats_and_the_best_wins(tmp_path, seed):
    rng = random.Random(seed)
    times = rng.sample([10 * 1.1**n for n in range(30)], 30)
    state = raced(tmp_path, lambda config: times[config["n"]] * rng.lognormvariate(0, 0.02))
    assert times[winner(state).config["n"]] == 10
    assert Counter(bool(state.counted(key)) for key in state.plan.configs) == {True: 3, False: 27}
    assert sum(result.role == "screened" for result in results_of(state).results) == 27


def test_a_config_that_was_lucky_in_its_screenings_is_judged_by_its_repeats(tmp_path):
    calls = Counter()

    def ms(config):
        calls[config["n"]] += 1
        return 5 if config["n"] == 20 and calls[20] <= 2 else 10 + 3 * config["n"]

    state = raced(tmp_path, ms)
    assert winner(state).config == {"n": 0}
    lucky = results_of(state).results[20]
    assert lucky.number("ms") == pytest.approx(70, rel=0.01)


def test_finalists_that_fail_alone_give_way_to_the_next(tmp_path):
    calls = Counter()

    def ms(config):
        calls[config["n"]] += 1
        return "crashed" if config["n"] < 3 and calls[config["n"]] > 2 else 10 + 3 * config["n"]

    assert winner(raced(tmp_path, ms)).config == {"n": 3}


def test_the_finalists_meet_what_is_required(tmp_path):
    assert winner(raced(tmp_path, lambda config: 10 + 3 * config["n"], require="ms>45")).config == {"n": 12}


def test_configs_that_were_only_screened_make_no_verdict_harder(tmp_path):
    state = raced(tmp_path, lambda config: 10 + 3 * config["n"], baseline={"n": 29})
    assert Judge(state).budget().comparisons == 3


def test_a_small_race_is_not_screened(tmp_path):
    state = raced(tmp_path, lambda config: 10 + 3 * config["n"], count=8)
    assert not any(trial.is_screening for trial in state.history.trials.values())
