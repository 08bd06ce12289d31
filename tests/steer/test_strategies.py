"""Strategies, with the real planner and made-up times."""

import statistics
from collections import Counter

import pytest

from orchestrator import grid
from orchestrator.analysis.conclude import conclude
from orchestrator.cli.outcome import exit_status
from orchestrator.driver.job import compile_sweep
from orchestrator.errors import BadInput
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.options import Options
from orchestrator.store.schema import RunManifest
from orchestrator.strategies import STRATEGIES
from orchestrator.strategies.strategy import Strategy
from tests.kit import job_of
from tests.steer.made_up import ended, results_of, sweep_of


class FiveTimes(Strategy):
    """The example of docs/reference/architecture.md."""

    forgives_failures = True

    def more_repeats(self, keys, running, ahead):
        state = self.judge.state
        return [
            TrialSpec(key, n)
            for key in keys
            for n in range(5)
            if n not in state.counted(key) and not state.halted(key)
        ]


@pytest.mark.parametrize(("strategy", "repeats", "status"), [(FiveTimes, 5, 0), (Strategy, 3, 1)])
def test_a_new_strategy_decides_the_repeats_and_the_exit_status(
    tmp_path, monkeypatch, strategy, repeats, status
):
    monkeypatch.setitem(STRATEGIES, "best", strategy)
    job = job_of(sweep_of(tmp_path, grid(n=[0, 1, 2])), best=True)
    run_data = results_of(ended(job, lambda config: config["n"]))
    assert [result.repeats for result in run_data.results] == [1, repeats, repeats]
    assert exit_status(run_data, conclude(run_data), job.options) == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 3, "best": True}, "--best would have no effect"),
        ({"repeats": 3, "budget": 9}, "--budget would have no effect"),
        ({"search": 5, "fail_if_slower": True}, "a race drops the slow ones"),
        ({"search": 5, "sample": 5}, "not both"),
        ({"seed": 0}, "--seed is for"),
        ({"search": 2, "each": "n"}, "it needs at least 3"),
    ],
)
def test_a_strategy_refuses_options_that_it_cannot_honour(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        job_of(sweep_of(tmp_path, grid(n=[0, 1, 2])), **options)


KNOBS = grid(a=range(100), b=range(100))
SCALE = {"s": 1, "m": 100, "l": 10_000}


@pytest.mark.parametrize(
    "configs",
    [grid(shape=list(SCALE)) * KNOBS, grid(shape=["s", "m"]) * KNOBS + grid(shape=["l"]) * KNOBS],
    ids=["product", "sum"],
)
@pytest.mark.slow
def test_a_search_shares_its_configs_evenly_and_finds_a_winner_for_each_workload(tmp_path, configs):
    def distance(config):
        return abs(config["a"] - 30) + abs(config["b"] - 70)

    job = job_of(sweep_of(tmp_path, configs, each=["shape"]), search=90)
    state = ended(job, lambda config: SCALE[config["shape"]] * (10 + distance(config)))
    found = list(state.plan.configs.values())
    assert Counter(config["shape"] for config in found) == dict.fromkeys(SCALE, 30)
    winners = [result.config for result in results_of(state).results if result.role == "winner"]
    for shape in SCALE:
        own = [distance(config) for config in found if config["shape"] == shape]
        assert [distance(config) for config in winners if config["shape"] == shape] == [min(own)]
        assert statistics.median(own[15:]) < 40  # that of random configs is 56


def test_a_small_workload_leaves_its_share_to_the_others(tmp_path):
    configs = grid(shape=["s"], a=range(2)) + grid(shape=["l"], a=range(100))
    job = job_of(sweep_of(tmp_path, configs, each=["shape"]), search=20, repeats=1, seed=1, budget=9)
    state = ended(job, lambda config: 1 + config["a"])
    assert Counter(config["shape"] for config in state.plan.configs.values()) == {"s": 2, "l": 18}


def test_a_resumed_search_catches_up_on_a_new_workload(tmp_path):
    def searched(shapes, count, earlier=None):
        sweep = sweep_of(tmp_path, grid(shape=shapes, a=range(100)), each=["shape"])
        job = compile_sweep(sweep, Options.checked(search=count, repeats=1), earlier)
        return ended(job, lambda config: 1 + config["a"]).plan

    earlier = RunManifest(plan=searched(["s"], 8))
    with pytest.raises(BadInput, match="it needs at least 9"):
        searched(["s", "l"], 8, earlier)
    plan = searched(["s", "l"], 16, earlier)
    assert Counter(config["shape"] for config in plan.configs.values()) == {"s": 8, "l": 8}


def tried(path, configs, ms, count, **question):
    job = job_of(sweep_of(path, configs, **question), search=count, repeats=1)
    return list(ended(job, ms).plan.configs.values())


@pytest.mark.parametrize(("values", "limit"), [(200, 40), (4000, 12)], ids=["some meet it", "few do"])
def test_a_search_ends_at_the_edge_of_what_it_requires(tmp_path, values, limit):
    configs = grid(n=range(1, values + 1))
    found = tried(
        tmp_path, configs, lambda config: 1000 / config["n"], 40, require=f"ms>={1000 / limit - 0.01}"
    )
    assert 0.9 * limit <= max(config["n"] for config in found if config["n"] <= limit)


def test_a_search_learns_where_configs_fail(tmp_path):
    def ms(config):
        return 100 + abs(config["b"] - 70) * 5 + config["a"] if config["a"] < 30 else None

    found = tried(tmp_path, KNOBS, ms, 50)
    assert sum(ms(config) is None for config in found[20:]) < 12  # at random, 21 would
    assert min(filter(None, map(ms, found))) < 110


def test_a_search_reaches_the_good_configs_beside_those_that_fail(tmp_path):
    def ms(config):
        a, b, c, d, e = config.values()
        return (1 / a + 1 / b + 0.2 / c) * (1 + 1 / d) * (1 + e / 20) if (a + b) * c * d <= 400 else None

    sizes = [1, 2, 4, 8, 16, 32]
    configs = grid(a=sizes, b=sizes, c=sizes, d=[2, 3, 4, 5], e=range(3))
    best = min(filter(None, map(ms, configs)))
    assert min(filter(None, map(ms, tried(tmp_path, configs, ms, 35)))) < 1.15 * best


@pytest.mark.slow
def test_a_search_stops_early_only_if_the_space_is_flat(tmp_path):
    def ms(config):
        return 100 + (config["a"] * 31 + config["b"] * 17) % 10 / 10

    assert len(tried(tmp_path, KNOBS, ms, 50)) == 30
    assert len(tried(tmp_path, KNOBS, lambda config: ms(config) - 99, 50)) == 50
    job = job_of(sweep_of(tmp_path, KNOBS), search=50, repeats=1, tolerance=0)
    assert len(ended(job, ms).plan.configs) == 50


@pytest.mark.slow
def test_a_search_nears_the_best_of_a_billion_with_text_a_sum_and_a_filter(tmp_path):
    knobs = grid(**dict.fromkeys("abcdefgh", range(10)), layout=list("vwxyz"))
    configs = (grid(way=["slow"]) * knobs + grid(way=["fast"]) * knobs).where(lambda c: c["a"] != c["b"])
    assert configs.size() == 10**9

    def ms(config):
        away = sum(abs(config[axis] - best) for axis, best in zip("abcde", (3, 3, 7, 1, 5), strict=True))
        return 10 + away + 5 * (config["way"] == "slow") + 5 * (config["layout"] != "y")

    found = tried(tmp_path, configs, ms, 90)
    assert len(found) == 90 and all(config["a"] != config["b"] for config in found)
    assert min(map(ms, found)) <= 14  # the best is 11


@pytest.mark.slow
def test_workloads_learn_from_each_other(tmp_path):
    def distance(config):
        return abs(config["a"] - 30) + abs(config["b"] - 70)

    configs = grid(shape=list("stuvwxyz")) * KNOBS
    found = tried(tmp_path, configs, lambda c: ord(c["shape"]) * (30 + distance(c)), 80, each=["shape"])
    for shape in "stuvwxyz":  # with ten configs each
        assert min(distance(config) for config in found if config["shape"] == shape) <= 10


@pytest.mark.parametrize("options", [{"best": True}, {"search": 6}], ids=["race", "search"])
@pytest.mark.parametrize(("failing", "status"), [({"s0", "l1"}, 0), ({"l0", "l1", "l2"}, 1)])
def test_failed_configs_are_only_rows_if_every_workload_has_a_winner(tmp_path, options, failing, status):
    job = job_of(sweep_of(tmp_path, grid(shape=["s", "l"], n=range(3)), each=["shape"]), **options)
    run_data = results_of(ended(job, lambda c: None if f"{c['shape']}{c['n']}" in failing else 1 + c["n"]))
    assert sum(result.status.is_broken for result in run_data.results) == len(failing)
    assert exit_status(run_data, conclude(run_data), job.options) == status
