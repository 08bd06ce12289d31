"""Where a trial's ranks go, and what more of them give."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, task
from orchestrator.driver.job import expand
from orchestrator.model.capacity import Capacity, Node, reserve
from orchestrator.model.needs import Resources
from orchestrator.plan.options import Options
from orchestrator.results.summary import config_results
from tests.kit import state_with, trial_of


@given(st.lists(st.integers(1, 8), min_size=1, max_size=6), st.integers(1, 20), st.integers(1, 2))
def test_ranks_are_packed_on_as_few_nodes_as_can_hold_them_or_refused(sizes, ranks, gpus):
    capacity, demand = Capacity(Counter(Node(size, 64) for size in sizes)), Resources(gpus, ranks=ranks)
    rooms = sorted((size // gpus for size in sizes), reverse=True)
    if sum(rooms) < ranks:
        with pytest.raises(BadInput, match="a trial needs"):
            reserve([demand], capacity, None)
        return
    held = reserve([demand], capacity, None)[demand]
    assert sum(held.layout) == ranks > sum(rooms[: len(held.layout) - 1])
    assert all(0 < share <= room for share, room in zip(held.layout, rooms, strict=False))
    assert 1 <= capacity.slots(held) <= sum(rooms) // ranks


def test_nodes_get_equal_shares_and_every_world_size_the_same_cores():
    assert Capacity(Counter({Node(8, 64): 3})).layout(Resources(1), 12) == (6, 6)
    held = reserve([Resources(ranks=n) for n in (1, 8)], Capacity(Counter({Node(0, 16): 1})), None)
    assert [(one.cpus, one.layout) for one in held.values()] == [(2, (1,)), (2, (8,))]


@pytest.mark.parametrize(
    ("goal", "values", "expected"),
    [
        ("maximize", {2: 100, 8: 300}, {"scaling__efficiency": 0.75}),
        ("minimize", {2: 100, 8: 50}, {"scaling__efficiency": 0.5, "scaling__weak_efficiency": 2}),
    ],
)
def test_efficiency_is_against_the_same_config_with_the_fewest_ranks(goal, values, expected):
    @task(ranks=lambda config: 2 * config["nodes"])
    def work(size: int, nodes: int): ...

    plan = expand(Sweep(work, grid(size=[1, 3], nodes=[4, 1]), **{goal: "x"}), Options(), "test")
    trials = []
    for key, config in plan.configs.items():
        for repeat, noise in enumerate((0.99, 1, 1.01)):
            ranks = 2 * config["nodes"]
            trial = trial_of(plan, key, repeat, x=values[ranks] * config["size"] * noise)
            trials.append(replace(trial, columns={"trial__ranks": ranks}))
    for result in config_results(state_with(plan, trials)):
        for name, value in expected.items():
            assert result.values[name] == pytest.approx(value if result.config["nodes"] == 4 else 1)
            if result.config["nodes"] == 4:
                assert 0.9 * value < result.values[f"{name}__low"] < value < result.values[f"{name}__high"]
