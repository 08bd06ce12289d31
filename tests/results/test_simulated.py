"""The rules' promises on a few seeded sweeps. benchmarks/verdicts.py measures them on many."""

import math
import random
from dataclasses import replace
from itertools import chain, cycle

import pytest

from benchmarks import verdicts
from benchmarks.simulated_sweeps import Scenario, World, plan_of, planner_of, run
from orchestrator.model.plan import RepeatPolicy
from orchestrator.model.trial import History
from orchestrator.results.race import FRESH_REPEATS
from orchestrator.results.state import RunState
from orchestrator.results.summary import config_results
from orchestrator.stats.drift import find_drift

RACE = RepeatPolicy(race=True)


def has_work(state):
    return planner_of(state).has_work


def test_most_comparisons_get_a_right_verdict_from_few_trials():
    found = verdicts.score(verdicts.CORE["grid"], verdicts.DEFAULT, sweeps=5, seed=0)
    assert found.with_verdict > 0.88 and found.wrong < 0.02 and found.trials < 7.5 and found.covered > 0.95


def test_identical_configs_rarely_differ():
    found = verdicts.score(Scenario(1, 3, "none", "normal"), verdicts.DEFAULT, sweeps=200, seed=0)
    assert found.sweeps_false_difference <= 0.05


@pytest.mark.parametrize("policy", [verdicts.DEFAULT, verdicts.STRICT, RACE])
@pytest.mark.parametrize("seed", range(3))
def test_every_repeat_is_paired_and_a_finished_sweep_wants_no_more(policy, seed):
    rng = random.Random(seed)
    world = World(Scenario(6, 4, "mixed", "normal"), rng)
    state = run(plan_of(list(world.truth), world.baselines, policy), world.times, rng)
    for key, baseline in state.plan.pairs.items():
        assert all(t.block == state.counted(baseline)[r].block for r, t in state.counted(key).items())
    most = policy.max_repeats + FRESH_REPEATS * policy.race
    assert max(len(state.counted(key)) for key in world.truth) <= most
    assert not has_work(RunState(state.plan, state.history))


def test_a_race_finds_the_best_and_leaves_few_tied():
    found = verdicts.race(sweeps=8, seed=0, racing=True)
    assert found["within_4%"] == 1 and found["tied"] <= 4 and found["trials"] <= 9


def raced(truth, seed=0, **question):
    rng, plan = random.Random(seed), plan_of(list(truth), {}, RACE)
    state = run(
        replace(plan, question=replace(plan.question, **question)),
        lambda keys: [truth[key] * rng.gauss(1, 0.005) for key in keys],
        rng,
    )
    return state, {result.key: result for result in config_results(state)}


def test_the_winners_figures_come_from_fresh_repeats_alone():
    state, results = raced({"a": 1.0, "b": 1.5, "c": 2.0})
    assert [(r.role, r.repeats) for r in results.values()] == [("winner", 8), ("dropped", 3), ("dropped", 3)]
    fresh = [state.counted("a")[repeat].metrics["ms"] for repeat in range(3, 8)]
    assert results["a"].values["ms"] == pytest.approx(sum(fresh) / 5, rel=1e-12)


@pytest.mark.parametrize("require", ["ms>1.2", "ms<0.1 or ms>1.2"])
def test_a_config_that_fails_require_pushes_no_other_out_of_the_race(require):
    _, results = raced({"a": 1.0, "b": 1.5, "c": 2.0}, require=require)
    assert [result.role for result in results.values()] == ["dropped", "winner", "dropped"]


def test_a_race_that_was_cut_anywhere_wants_only_what_is_missing():
    state, _ = raced({"a": 1.0, "b": 1.001, "c": 1.01, "d": 2.0})
    trials = list(state.history.trials.items())
    for cut in range(len(trials)):
        partial = RunState(state.plan, History(dict(trials[:cut])))
        wanted = planner_of(partial).remaining()
        assert wanted and {f"{spec.key}-{spec.repeat}" for spec in wanted} <= dict(trials[cut:]).keys()


@pytest.mark.parametrize("name", verdicts.WITH_STRAYS)
def test_a_config_that_is_slow_now_and_then_is_not_called_faster(name):
    found = verdicts.strays(40, 0, verdicts.WITH_STRAYS[name])
    assert found["faster"] <= 0.05 and found["wins"] <= 0.1 and found["none_seen"] < 0.6


def test_a_race_goes_on_if_its_leader_turns_out_to_be_slow_now_and_then():
    rng, flaky = random.Random(0), cycle([80, 80, 80, 80, 400])
    state = run(
        plan_of(["steady", "flaky"], {}, RACE),
        lambda keys: [(100 if key == "steady" else next(flaky)) * rng.gauss(1, 0.002) for key in keys],
        rng,
    )
    assert [result.key for result in config_results(state) if result.role == "winner"] == ["steady"]


def test_a_winners_fresh_repeats_do_not_hide_its_strays():
    rng, flaky = random.Random(0), chain([50, 90], cycle([50]))
    state = run(
        plan_of(["steady", "flaky"], {}, RACE),
        lambda keys: [(100 if key == "steady" else next(flaky)) * rng.gauss(1, 0.002) for key in keys],
        rng,
    )
    _, winner = config_results(state)
    assert winner.role == "winner" and winner.values["ms"] == pytest.approx(
        50 + 40 / winner.repeats, rel=0.01
    )


def test_compare_tolerates_drift_and_finds_a_slow_config():
    found = verdicts.compare(300, 0, verdicts.DEFAULT)
    assert found["false_alarms_with_drift"] <= 0.07 and found["misses"] <= 0.17


def test_a_steady_drift_of_one_config_is_found():
    rng = random.Random(0)
    plan = plan_of(["base", "steady", "warming"], dict.fromkeys(["base", "steady", "warming"], "base"), RACE)
    values = {key: {r: rng.gauss(1, 0.003) for r in range(8)} for key in plan.configs}
    values["warming"] = {repeat: ms * math.exp(0.02 * repeat) for repeat, ms in values["warming"].items()}
    assert find_drift(plan, values).trends == {"warming": pytest.approx(1.15, abs=0.02)}
