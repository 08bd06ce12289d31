"""Keeping GPUs busy: spreading repeats, staying with one size, and giving way to other sweeps."""

import random
from collections import Counter
from dataclasses import replace
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated_sweeps import planner_of
from orchestrator import Sweep, grid
from orchestrator.driver.job import expand
from orchestrator.driver.neighbours import Claim, must_give_way
from orchestrator.model.needs import Resources
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.results.summary import config_results
from tests.kit import trial_of


def work(n: int, gpus: int = 1): ...


def started(configs, baseline, seed=0, **options):
    state = RunState(
        expand(Sweep(work, configs, baseline=baseline, minimize="ms"), Options.checked(**options), "t")
    )
    demands = {key: Resources(config["gpus"]) for key, config in state.plan.configs.items()}
    return state, planner_of(state, random.Random(seed), demands)


def finish(state, planner, block, slowness=1.0, seconds=5):
    for spec in block.specs:
        ms = slowness * 1.5 ** state.plan.configs[spec.key]["n"] * random.Random(str(spec)).uniform(1, 1.001)
        trial = trial_of(state.plan, spec.key, spec.repeat, block=block.id, ms=ms)
        state.add(replace(trial, elapsed=state.elapsed + seconds))
    planner.release(block)


@given(st.integers(1, 20), st.sampled_from([(4, {"repeats": 3}), (5, {"repeats": 3}), (4, {}), (9, {})]))
def test_spread_repeats_stay_paired_so_that_unequal_gpus_do_not_show(variants, case):
    slots, options = case
    state, planner = started(grid(n=range(1 + variants)), {"n": 0}, variants, **options)
    blocks = list(iter(lambda: planner.next_block(lambda _: slots, lambda _: True), None))
    assert len(blocks) <= slots and (variants < 10 or len(blocks) == min(slots, 6))
    for number, block in enumerate(blocks):
        finish(state, planner, block, slowness=1 + number)
    assert not planner.has_work
    for result in config_results(state)[1:]:
        assert result.repeats == 3 and not result.notes
        assert result.speedup.ratio == pytest.approx(1.5 ** -result.config["n"], rel=0.002)


def test_a_spread_block_that_was_lost_runs_again_with_its_baseline():
    state, planner = started(grid(n=range(12)), {"n": 0}, repeats=3)
    lost, *others = iter(lambda: planner.next_block(lambda _: 4, lambda _: True), None)
    for block in others:
        finish(state, planner, block)
    planner.release(lost)
    while block := planner.next_block(lambda _: 4, lambda _: True):
        finish(state, planner, block)
    assert all(result.repeats == 3 and not result.notes for result in config_results(state)[1:])


@pytest.mark.parametrize(("seconds", "sizes"), [(5, [4, 2, 1]), (500, [4, 2, 1, 1, 4, 2, 2, 4, 1])])
def test_sizes_take_turns_only_as_often_as_starting_slots_is_worth(seconds, sizes):
    state, planner = started(grid(gpus=[1, 2, 4], n=[0, 1]), None, repeats=3)
    planner.start_s, seen = 3, []
    while block := planner.next_block(lambda _: 1, lambda _: True):
        seen.append((block.resources.gpus, block.specs[0].repeat))
        finish(state, planner, block, seconds=seconds)
    assert Counter(seen) == {(gpus, repeat): 2 for gpus in (1, 2, 4) for repeat in range(3)}
    stints = [key[0] for key, _ in groupby(seen, lambda one: one if seconds > 5 else one[:1])]
    assert stints == sizes


@given(st.integers(1, 16), st.integers(1, 16))
def test_a_newcomer_gets_what_it_wants_up_to_half(gpus, wanted):
    one, ours, theirs = 1 / gpus, gpus, 0
    while theirs < wanted and must_give_way(Claim(ours * one), one, [Claim(theirs * one, one)], False):
        ours, theirs = ours - 1, theirs + 1
    assert theirs == min(wanted, gpus // 2)
    assert not must_give_way(Claim(theirs * one), one, [Claim(ours * one, one)], True) or not ours


def test_sweeps_take_turns_on_one_gpu_and_nobody_gives_way_while_one_is_free():
    assert [must_give_way(Claim(1), 1, [Claim(0, 1)], turn) for turn in (False, True)] == [False, True]
    assert not must_give_way(Claim(0.75), 0.25, [Claim(0, 0.25)], True)
