from enum import Enum
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, task, zipped
from orchestrator.driver.job import expand
from orchestrator.plan.axes import Text
from orchestrator.plan.grid import override
from orchestrator.plan.options import Options
from orchestrator.trial.loading import arguments

values = st.lists(st.integers(0, 9), min_size=1, max_size=4, unique=True)


class Colour(Enum):
    RED = "red"


def work(a: int = 0, b: int = 0, rate: float = 1.0, mode: Literal["x", "y"] = "x", name: str | None = None):
    return {}


def plan_of(configs, function=work, overrides=None, **sweep):
    return expand(Sweep(function, configs, **sweep), Options.checked(overrides=overrides or {}), "test")


@given(values, values)
def test_a_product_has_every_pair_and_knows_its_size(a, b):
    product = grid(a=a) * grid(b=b)
    assert [(c["a"], c["b"]) for c in product] == [(x, y) for x in a for y in b]
    assert product.size() == len(a) * len(b)
    assert list(product.where(lambda c: c["a"] > c["b"])) == [c for c in product if c["a"] > c["b"]]


@given(values, values)
def test_identity_comes_from_values_and_not_from_order(a, b):
    forward, backward = grid(a=a, b=b), grid(b=b[::-1], a=a[::-1])
    assert plan_of(forward).configs == plan_of(backward + forward).configs


def test_defaults_and_number_types_do_not_change_identity():
    keys = [list(plan_of(g).configs) for g in (grid(a=1), grid(a=np.array([1]), rate=1), grid(a=1, b=0))]
    assert keys[0] == keys[1] == keys[2]


def test_overriding_one_paired_axis_picks_rows():
    pairs = zipped(a=[1, 2], b=[10, 20])
    assert [c["b"] for c in plan_of(pairs, overrides={"a": [2]}).configs.values()] == [20]
    with pytest.raises(BadInput, match="no partner"):
        plan_of(pairs, overrides={"a": [3]})


@pytest.mark.parametrize(
    ("axis", "typed", "meant"),
    [
        ("a", "8", 8),
        ("rate", "1e-4", 1e-4),
        ("rate", "2", 2.0),
        ("name", "007", "007"),
        ("name", "none", "none"),
    ],
)
def test_typed_values_take_the_signatures_type(axis, typed, meant):
    (config,) = plan_of(grid(), overrides={axis: [Text(typed)]}).configs.values()
    assert (config[axis], type(config[axis])) == (meant, type(meant))


@pytest.mark.parametrize(
    ("configs", "sweep", "message"),
    [
        (grid(raet=1), {}, "'raet'; the nearest is 'rate'"),
        (grid(a="many"), {}, "axis 'a' cannot be 'many'"),
        (grid(a=1.5), {}, "axis 'a' cannot be 1.5"),
        (grid(a=True), {}, "axis 'a' cannot be True"),
        (grid(mode="z"), {}, "'x' or 'y'"),
        (grid(a=1).where(lambda c: False), {}, "grid is empty"),
        (grid(a=1), {"baseline": {"a": 2}, "minimize": "ms"}, "no config of the grid has the baseline"),
        (grid(a=1), {"baseline": {"a": 1}}, "needs minimize= or maximize="),
        ({"a": [1]}, {}, "comes from grid"),
    ],
)
def test_bad_grids_are_refused_with_their_cause(configs, sweep, message):
    with pytest.raises(BadInput, match=message):
        plan_of(configs, **sweep)


def test_an_axis_with_a_reserved_name_is_refused():
    with pytest.raises(BadInput, match="'status' needs another name"):
        plan_of(grid(status=1), lambda status: {})


def test_a_huge_grid_is_refused_without_being_expanded():
    seen = []
    huge = grid(a=range(10**6), b=range(10**6)).where(seen.append)
    with pytest.raises(BadInput, match="the limit is 1,000,000"):
        plan_of(huge)
    assert seen == []


def test_a_normalized_baseline_runs_once_and_serves_every_variant():
    @task(normalize=lambda c: c | {"b": 0} if c["mode"] == "x" else c)
    def normal(mode: str, b: int):
        return {}

    plan = plan_of(grid(mode=["x", "y"], b=[2, 5]), normal, baseline={"mode": "x"}, minimize="ms")
    assert (len(plan.configs), len(plan.pairs), len(plan.baselines_in_use)) == (3, 2, 1)


def test_the_task_gets_back_the_types_that_it_names():
    def typed(shape: tuple[int, int], path: Path, colour: Colour | None):
        return {}

    given = {"shape": (1, 2), "path": Path("a"), "colour": Colour.RED}
    (config,) = plan_of(grid(**{name: [value] for name, value in given.items()}), typed).configs.values()
    assert config == {"shape": [1, 2], "path": "a", "colour": "red"}
    assert arguments(typed, config) == given


def test_a_part_of_a_sum_gains_an_overridden_axis_only_if_it_is_made_into_something_else():
    configs = grid(opt="adam", lr=[1, 2]) + grid(opt="sgd", lr=[1, 2], momentum=[0.0])
    assert list(override(configs, {"lr": [3], "momentum": [0.5]})) == [
        {"opt": "adam", "lr": 3},
        {"opt": "sgd", "lr": 3, "momentum": 0.5},
    ]
    assert {config["momentum"] for config in override(configs, {"opt": ["sgd"], "momentum": [0.5]})} == {0.5}
