"""How loads are judged and drawn."""

import math
from dataclasses import replace

import pytest

from orchestrator import Sweep, grid
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.model.question import Metric
from orchestrator.model.serving import METRICS
from orchestrator.report.figures import figures
from orchestrator.results.state import RunState
from orchestrator.stats.verdict import Verdict
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.subjects.served.load.search import rung
from tests.report.kit import state_of

PLAIN = dict.fromkeys(METRICS[1:], 10.0) | {"failed_requests": 0}
STEP = rung(1) / rung(0)


def run_of(outcome, axes, maximize, repeats=5, **options):
    sweep = Sweep(lambda **config: {}, grid(**axes), baseline={"slots": 1}, maximize=maximize)
    state = state_of(sweep, lambda config, repeat: PLAIN | outcome(config, repeat), repeats, **options)
    for trial in state.history.trials.values():
        trial.columns["gpu__ids"] = "0,1" if trial.config["slots"] == 4 else "0"
    plan = replace(
        state.plan,
        setup_axes=["slots"],
        is_load=True,
        load_axis="users" if "users" in axes else None,
        metrics={"capacity_per_s": Metric("capacity_per_s", resolution=math.log(STEP))},
        question=replace(state.plan.question, implied=["failed_requests==0"]),
    )
    state = RunState(plan, state.history)
    return RunData(Folder("nowhere"), state.plan, tables.build(state))


def searched(rungs, **options):
    """`rungs` holds the rung that each repeat found, or None, for each number of slots."""

    def outcome(config, repeat):
        index = rungs[config["slots"]][repeat]
        if index is None:
            return {"capacity_per_s": None}
        rates = [rung(index + 1), rung(index - 16), rung(index)]
        series = {"probe.rate_per_s": rates, "probe.passed": [0, 1, 1], "probe.ttft_p95_ms": [600, 50, 400]}
        return {"capacity_per_s": rung(index), "series": series | {"probe.output_tokens_per_s": rates}}

    return run_of(outcome, {"slots": list(rungs)}, "capacity_per_s", require="ttft_p95_ms<500", **options)


def headline(run):
    return describe(conclude(run), run).headline


def test_the_searchs_step_is_in_every_interval():
    run = searched({1: [32] * 5, 4: [48] * 5})
    variant = run.results[1]
    assert (variant.speedup.low, variant.speedup.high) == pytest.approx((2 / STEP, 2 * STEP))
    assert variant.interval("capacity_per_s") == pytest.approx((rung(48), rung(49)))
    assert headline(run).startswith(
        "slots=4 serves 2.0× as many requests as slots=1 (1.9× to 2.1×): 8.175 requests/s"
    )


def test_equal_capacities_are_the_same_only_within_more_than_a_step():
    equal = {1: [32] * 5, 4: [32] * 5}
    variant = searched(equal).results[1]
    assert variant.verdict is Verdict.UNCLEAR and "search's step" in variant.values["verdict__note"]
    assert searched(equal, tolerance=0.1).results[1].verdict is Verdict.SAME


def test_only_a_declared_step_widens_an_interval():
    def outcome(config, repeat):
        return {"goodput_per_s": rung(32)}

    result = run_of(outcome, {"slots": [1, 4]}, "goodput_per_s").results[1]
    assert result.interval("goodput_per_s") == (rung(32), rung(32))


def test_a_capacity_that_is_null_in_one_repeat_does_not_win():
    run = searched({1: [32] * 5, 4: [64, 64, None, 64, 64]})
    (standing,) = conclude(run).workloads
    assert standing.winner.config == {"slots": 1} and run.results[1].speedup is None
    assert "only 4 of 5" in standing.disqualified[0].reason
    assert conclude(searched({1: [None] * 5, 4: [3] * 5})).workloads[0].winner.config == {"slots": 4}
    assert "no config has a capacity" in headline(searched({1: [None] * 5, 4: [None] * 5}))


@pytest.mark.parametrize(
    ("options", "winner"),
    [({}, 1), ({"require": "ttft_p50_ms<50"}, 1), ({"require": "failed_requests<=1"}, 4)],
)
def test_a_server_that_fails_requests_wins_only_if_require_allows_them(options, winner):
    def outcome(config, repeat):
        return {
            "output_tokens_per_s": config["slots"] * 100,
            "failed_requests": int(config["slots"] == 4 == repeat),
        }

    run = run_of(outcome, {"slots": [1, 4]}, "output_tokens_per_s", **options)
    assert conclude(run).workloads[0].winner.config == {"slots": winner}
    assert "some of its repeats fail failed_requests==0" in run.results[1].values["speedup__note"]


def panels(run):
    found = {figure.title: figure for figure in figures(run, conclude(run))}
    return {
        title: figure.pictures[0].spec["hconcat"][0].get("concat")
        for title, figure in found.items()
        if figure.pictures
    }


def test_the_report_draws_each_server_along_its_users():
    def outcome(config, repeat):
        slots, users = config["slots"], config["users"]
        timing = {"ttft_p95_ms": 100 * users / slots, "tpot_p50_ms": 20}
        return timing | {"output_tokens_per_s": 50 * min(slots, users), "mean_input_tokens": config["length"]}

    axes = {"length": [64, 128, 256, 512], "slots": [1, 4], "users": [1, 16, 4]}
    drawn = panels(run_of(outcome, axes, "output_tokens_per_s", require="ttft_p95_ms<500"))
    latency, speeds = (
        drawn["ttft_p95_ms against throughput"],
        drawn["Tokens a second, per user against per GPU"],
    )
    assert len(latency) == 4 and latency[0]["layer"][0]["data"]["values"][0]["y"] == 500
    dots = [
        (dot["line"], dot["label"], dot["x"], dot["y"], dot["within"]) for dot in latency[0]["data"]["values"]
    ]
    assert dots[:4] == [
        (0, "1", 50, 100, True),
        (0, "4", 50, 400, True),
        (0, "16", 50, 1600, False),
        (1, "1", 50, 25, True),
    ]
    assert [(dot["x"], dot["y"]) for dot in speeds[0]["data"]["values"][2:]] == [
        (50, 50),
        (50, 25),
        (50, 100),
        (50, 100),
    ]


def test_the_report_draws_the_price_against_a_users_speed():
    def outcome(config, repeat):
        return {"tpot_p50_ms": 10 * config["users"], "price_per_million_tokens": 8 / config["users"]}

    title, axes = "Price against tokens a second per user", {"slots": [1, 4], "users": [1, 4]}
    (panel,) = panels(run_of(outcome, axes, "output_tokens_per_s"))[title]
    assert [(dot["x"], dot["y"]) for dot in panel["data"]["values"]] == [(100, 8), (25, 2)] * 2
    assert title not in panels(run_of(lambda *_: {}, axes, "output_tokens_per_s"))


def test_the_report_draws_the_loads_of_a_search():
    (panel,) = panels(searched({1: [32] * 5, 4: [48] * 5}))["ttft_p95_ms against throughput"]
    dots = [(dot["x"], dot["y"], dot["within"]) for dot in panel["data"]["values"] if dot["line"] == 1]
    assert dots == [
        (pytest.approx(rung(32)), 50, True),
        (pytest.approx(rung(48)), 400, True),
        (pytest.approx(rung(49)), 600, False),
    ]
