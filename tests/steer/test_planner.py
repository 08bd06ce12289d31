import random
from collections import Counter
from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated_sweeps import planner_of
from orchestrator import Sweep, grid, task
from orchestrator.driver.job import expand
from orchestrator.model.needs import Resources
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from tests.kit import trial_of


@task(grows=["batch", "length"])
def work(method: str, batch: int = 1, length: int = 1):
    return {}


def start(configs, **options):
    plan = expand(
        Sweep(work, configs, baseline={"method": "a"}, minimize="ms"), Options.checked(**options), ""
    )
    state = RunState(plan)
    return state, planner_of(state, random.Random(0))


def drain(state, planner, outcome, slots=1):
    blocks = []
    while block := planner.next_block(lambda _: slots, lambda _: True):
        for spec in block.specs:
            state.add(trial_of(state.plan, spec.key, spec.repeat, **outcome(state.plan.configs[spec.key])))
        planner.release(block)
        blocks.append([state.plan.configs[spec.key] for spec in block.specs])
    return blocks


def test_a_block_is_one_shuffled_repeat_of_a_baseline_and_its_variants():
    blocks = drain(*start(grid(method=list("abc"), batch=[1, 2]), repeats=8), lambda c: {"ms": 1.0})
    assert len(blocks) == 16
    assert all(len({c["batch"] for c in block}) == 1 and len(block) == 3 for block in blocks)
    assert len({tuple(c["method"] for c in block) for block in blocks}) > 3


def test_blocks_are_split_when_gpus_would_idle():
    blocks = drain(*start(grid(method=list("abcd")), repeats=1), lambda c: {"ms": 1.0}, slots=4)
    assert [len(block) for block in blocks] == [1, 1, 1, 1]


@given(st.integers(1, 4), st.integers(1, 5), st.randoms(use_true_random=False))
def test_whatever_is_lost_each_config_gets_exactly_its_repeats(repeats, slots, rng):
    state, planner = start(grid(method=list("abc"), batch=[1, 2]), repeats=repeats)
    flying, losses = [], 20
    while flying or planner.has_work:
        while len(flying) < slots and (block := planner.next_block(lambda _: slots, lambda _: True)):
            flying.append(block)
        block = flying.pop(rng.randrange(len(flying)))
        survived = rng.randint(0, len(block.specs)) if (losses := losses - 1) > 0 else None
        for spec in block.specs[:survived]:
            state.add(trial_of(state.plan, spec.key, spec.repeat, ms=1.0))
        planner.release(block)
    assert Counter(t.key for t in state.history.trials.values()) == dict.fromkeys(state.plan.configs, repeats)


def test_repeats_go_only_where_the_question_is_open():
    rng = random.Random(1)
    state, planner = start(grid(method=["a", "clear", "noisy"]), max_repeats=9, strict=True)
    spread = {"a": (1, 1e-5), "clear": (0.5, 1e-5), "noisy": (1, 0.1)}
    drain(state, planner, lambda c: {"ms": rng.gauss(*spread[c["method"]])})
    assert [len(state.counted(key)) for key in state.plan.configs] == [9, 3, 9]


def test_a_spent_budget_still_gives_the_first_three():
    rng = random.Random(1)
    state, planner = start(grid(method=["a", "b"]), budget=10)
    state.elapsed = 11
    assert len(drain(state, planner, lambda c: {"ms": rng.uniform(1, 2)})) == 3


def statuses_after_oom(**options):
    state, planner = start(grid(method=["a", "b"], batch=[1, 2, 4], length=[1, 2]), repeats=2, **options)
    drain(
        state,
        planner,
        lambda c: {"status": "oom"} if c["method"] == "a" and c["batch"] * c["length"] > 2 else {},
    )
    return {tuple(config.values()): state.status(key) for key, config in state.plan.configs.items()}


def test_only_configs_at_least_as_large_as_an_oom_are_skipped():
    failed = {config: status for config, status in statuses_after_oom().items() if status[0] != "ok"}
    assert {config: status[0] for config, status in failed.items()} == {
        ("a", 2, 2): "oom",
        ("a", 4, 1): "oom",
        ("a", 4, 2): "skipped",
    }
    assert "batch=2 length=2" in failed["a", 4, 2][1]
    assert statuses_after_oom(no_skip=True)["a", 4, 2][0] == "oom"


def test_one_late_fault_does_not_end_a_configs_repeats_and_a_second_does():
    def counts(failing):
        state, planner = start(grid(method=["a", "b"]), repeats=6)
        calls = count()
        drain(
            state,
            planner,
            lambda c: {"status": "error"} if c["method"] == "b" and next(calls) in failing else {},
        )
        return [len(state.counted(key)) for key in state.plan.configs]

    assert [counts(failing) for failing in ({0}, {2}, {2, 3})] == [[6, 1], [6, 6], [6, 4]]


def test_variants_with_different_hardware_repeat_in_step_with_their_baseline():
    rng = random.Random(1)
    state, _ = start(grid(method=["a", "b"]), max_repeats=6)
    planner = planner_of(
        state, demands=dict(zip(state.plan.configs, [Resources(1), Resources(2)], strict=True))
    )
    drain(state, planner, lambda c: {"ms": rng.gauss(1, 0.1)})
    assert [sorted(state.counted(key)) for key in state.plan.configs] == [list(range(6))] * 2


def test_asking_while_every_slot_is_full_visits_no_config(monkeypatch):
    state, planner = start(grid(method=["a"], batch=range(50)), repeats=1)
    while planner.next_block(lambda _: 50, lambda _: True):
        pass
    visited = []
    monkeypatch.setattr(state, "halted", visited.append)
    assert planner.next_block(lambda _: 50, lambda _: False) is None
    assert not visited
