"""`--tune`, on a made-up clock."""

import random

import pytest

from orchestrator import grid
from orchestrator.analysis import search
from orchestrator.analysis.conclude import conclude
from orchestrator.cli.outcome import exit_status
from orchestrator.driver.job import compile_sweep
from orchestrator.errors import BadInput
from orchestrator.model.trial import FIRST_SCREENING
from orchestrator.plan.options import Options
from orchestrator.store.schema import RunManifest
from tests.steer.made_up import ended, results_of, sweep_of

KNOBS = grid(a=range(30), b=range(30), idle=range(4))


def ms(config):
    return 10 + abs(config["a"] - 9) + abs(config["b"] - 21) / 2


def tuned(path, seconds, configs=KNOBS, earlier=None, each=None, **how):
    manifest = earlier and RunManifest(plan=earlier.plan)
    job = compile_sweep(sweep_of(path, configs, each=each), Options.checked(tune=seconds), manifest)
    state = ended(job, ms, earlier and earlier.history, **{"trial_s": 1.0} | how)
    state.plan = job.strategy.concluded()
    run_data = results_of(state)
    conclusion = conclude(run_data)
    winners = [result.config for result in run_data.results if result.role == "winner"]
    words = " ".join(search.sentences(run_data, conclusion))
    return state, winners, words, exit_status(run_data, conclusion, job.options)


@pytest.mark.parametrize(("seconds", "lanes", "fewest"), [(70, 1, 28), (45, 4, 50)])
def test_it_uses_its_time_and_confirms_the_best_that_it_saw(tmp_path, seconds, lanes, fewest):
    state, winners, words, status = tuned(tmp_path, seconds, lanes=lanes)
    seen = state.plan.configs.values()
    assert 0.64 * seconds < state.elapsed <= 1.05 * seconds and len(seen) >= fewest
    assert [ms(config) for config in winners] == [min(map(ms, seen))]
    assert f"saw {len(seen)} of 3,600 configs" in words and "did not fit" not in words
    assert "matters most is a (" in words and "idle (" not in words
    assert status == 0


def test_an_axis_that_sets_one_config_apart_is_not_said_to_hardly_matter(tmp_path):
    configs = grid(impl=["own"]) * KNOBS + grid(impl=["library"], a=[9], b=[21], idle=[0])
    state, _, words, _ = tuned(tmp_path, 50, configs)
    assert state.plan.importance.keys() == {"a", "b", "idle"} and "impl" not in words


def test_time_for_few_trials_goes_to_new_configs_and_to_the_leader(tmp_path):
    state, winners, _, status = tuned(tmp_path, 2500, trial_s=100.0)
    seen = state.plan.configs.values()
    assert len(seen) >= 16 and len(state.history.trials) == len(seen) + 3
    assert [ms(config) for config in winners] == [min(map(ms, seen))] and status == 0


@pytest.mark.parametrize("seed", range(8))
def test_the_search_does_not_go_on_once_the_race_has_begun(tmp_path, seed):
    """The races need about a third of the time, and more or less than that as the leader changes."""
    noise = {}  # by config, so that the order within a block does not matter

    def noisy_ms(config):
        own = noise.setdefault(repr(config), random.Random(repr(config)))
        return 1000 + 30 * ms(config) * own.uniform(1, 3)

    job = compile_sweep(sweep_of(tmp_path, KNOBS), Options.checked(tune=9200, seed=seed))
    state = ended(job, noisy_ms, trial_s=lambda config: 100 + config["idle"] % 2 * 60)
    repeats = [trial.repeat for trial in state.history.trials.values()]
    assert FIRST_SCREENING not in repeats[repeats.index(0) :]


@pytest.mark.slow
def test_every_workload_gets_a_confirmed_winner(tmp_path):
    _, winners, _, _ = tuned(tmp_path, 120, grid(shape=list("sml")) * KNOBS, each=["shape"])
    assert sorted(config["shape"] for config in winners) == list("lms")


def test_it_says_when_confirming_did_not_fit_and_goes_on_with_more_time(tmp_path):
    first, winners, words, status = tuned(tmp_path, 6)
    assert not winners and "did not fit in 6 s" in words
    trials, configs = dict(first.history.trials), dict(first.plan.configs)
    state, winners, words, status = tuned(tmp_path, 50, earlier=first)
    assert winners and status == 0 and state.elapsed <= 1.05 * 50
    assert trials.keys() < state.history.trials.keys() and configs.keys() < state.plan.configs.keys()
    assert len({(one.key, one.repeat) for one in state.history.trials.values()}) == len(state.history.trials)


def test_configs_that_never_began_are_no_rows(tmp_path):
    state, *_ = tuned(tmp_path, 60, most_trials=2)
    assert len(state.plan.configs) == len(state.plan.draw.points) == 2


def test_the_same_seconds_run_nothing_more(tmp_path):
    first, winners, _, _ = tuned(tmp_path, 40)
    count = len(first.history.trials)
    again, same, _, _ = tuned(tmp_path, 40, earlier=first)
    assert len(again.history.trials) == count and same == winners


def test_more_seconds_go_on_after_a_confirmed_winner(tmp_path):
    first, before, _, _ = tuned(tmp_path, 32)
    count = len(first.plan.configs)
    state, winners, _, _ = tuned(tmp_path, 100, earlier=first)
    assert before and len(state.plan.configs) > count + 20
    assert [ms(config) for config in winners] == [min(map(ms, state.plan.configs.values()))]


def test_a_small_grid_ends_early(tmp_path):
    state, winners, words, _ = tuned(tmp_path, 600, grid(a=[1, 9], b=[1, 21]))
    assert winners == [{"a": 9, "b": 21}] and state.elapsed < 40 and "saw" not in words


@pytest.mark.parametrize("option", [{"repeats": 3}, {"budget": 5}, {"sample": 5}, {"largest": "a"}])
def test_options_that_it_would_ignore_are_refused(tmp_path, option):
    with pytest.raises(BadInput, match=f"--{next(iter(option))}"):
        compile_sweep(sweep_of(tmp_path, KNOBS), Options.checked(tune=9, **option))
