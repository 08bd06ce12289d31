import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, zipped
from orchestrator.driver.job import expand
from orchestrator.plan import points
from orchestrator.plan.options import Options

sizes = st.integers(1, 4).map(range)


def work(a: int = 0, b: int = 0, c: int = 0, mode: str = "x"):
    return {}


def sampled(configs, count, seed=0, **more):
    return list(
        expand(Sweep(work, configs, **more), Options.checked(sample=count, seed=seed), "s").configs.values()
    )


@given(sizes, sizes, sizes, st.integers(0, 99))
def test_a_shuffle_reaches_every_config_once(a, b, c, seed):
    configs = ((grid(a=a) + zipped(a=b, b=b)) * grid(c=c)).where(lambda k: k["c"] != 1) + grid(mode=["y"])
    found = [points.config_at(configs, point) for point in points.shuffled(configs, seed)]
    assert sorted(map(repr, filter(None, found))) == sorted(map(repr, configs))


def test_a_sample_of_a_huge_grid_is_seeded_and_grows():
    huge = grid(a=range(10**6), b=range(10**6), c=range(10**6)).where(lambda k: k["a"] % 2)
    first = sampled(huge, 20)
    assert len(first) == 20
    assert all(config["a"] % 2 for config in first)
    assert sampled(huge, 30)[:20] == first != sampled(huge, 20, seed=1)


def test_a_sample_brings_its_baselines():
    found = sampled(grid(a=range(1000), mode=["x", "y", "z"]), 10, baseline={"mode": "x"}, minimize="ms")
    assert len(found) > 10
    assert all(config | {"mode": "x"} in found for config in found)


def test_a_filter_that_leaves_nothing_ends_the_sample(monkeypatch):
    monkeypatch.setattr("orchestrator.plan.expand.MOST_DRAWS", 100)
    with pytest.raises(BadInput, match="leave too little"):
        sampled(grid(a=range(10**9)).where(lambda _: False), 1)
