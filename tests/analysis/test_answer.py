"""The conclusion, and its wording."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from orchestrator import Sweep, grid, load
from orchestrator.analysis import words
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run import Run
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.cli.run import load_sweep
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.terminal import results
from orchestrator.terminal.formats import render
from tests.kit import FROZEN
from tests.report.kit import run_data_of, state_of, study, study_outcome

BASELINE = {"baseline": {"method": "a"}, "minimize": "ms"}


def measured(times, noise=1e-4, repeats=3, **question):
    """`times` has each method's time at n=1, 2, …, or the status that it ends with."""

    def outcome(config, repeat):
        value = times[config["method"]][config["n"] - 1]
        wobble = noise * ((repeat + list(times).index(config["method"])) % 3 - 1) + 1e-9
        return {"status": value} if isinstance(value, str) else {"ms": value * (1 + wobble)}

    configs = grid(method=list(times), n=range(1, len(times["a"]) + 1))
    return run_data_of(Sweep(lambda method, n: {}, configs, **question), outcome, repeats)


def said(run_data, **question):
    answer = describe(conclude(run_data, **question), run_data)
    return answer.headline, {name: " ".join(lines) for name, lines in answer.parts.items()}


def methods(results):
    return [result.config["method"] for result in results]


@pytest.mark.parametrize(
    ("times", "how", "headline"),
    [
        (
            {"a": [1], "b": [9.2]},
            {},
            "method=b is 9.2× slower than method=a: 9.2 ms against 1 ms. Keep method=a",
        ),
        ({"a": [5], "b": [4]}, {}, "method=b takes 20% less time than method=a: 4 ms against 5 ms"),
        (
            {"a": [4], "b": [8], "c": [12]},
            {},
            "Keep method=a, at 4 ms. Its closest rival, method=b, is 2.0× slower",
        ),
        (
            {"a": [4], "b": [4]},
            {},
            "method=b is the same as method=a, within 4%: 4 ms against 4 ms. Keep method=a",
        ),
        (
            {"a": [4], "b": [4]},
            {"noise": 0.02},
            "method=b is not shown to differ from method=a (its time is between 8.2% lower and 9.0% higher)",
        ),
        (
            {"a": [4], "b": [1]},
            {"repeats": 1},
            "method=b is not shown to differ from method=a (measured once, it is 4.0× faster)",
        ),
        (
            {"a": [4], "b": [4]},
            {"noise": 0.9},
            "method=b is not shown to differ from method=a (the repeats are too",
        ),
        (
            {"a": ["oom"], "b": [8]},
            {},
            "method=b has the lowest time, 8 ms (7.998 ms to 8.002 ms); method=a does not",
        ),
        ({"a": ["error"], "b": ["error"]}, {}, "No config gave a result"),
        (
            {"a": [4, 4], "b": [8, 12]},
            {},
            "In both workloads, keep method=a: method=b is 2.0× to 3.0× slower",
        ),
        (
            {"a": [4, 8], "b": [4, 2]},
            {"repeats": 1},
            "With n=2, keep method=a for now: in these trials method=b is 4.0× faster, but that may be "
            "noise. With n=1, keep method=a: nothing is shown to beat it",
        ),
    ],
)
def test_the_headline_claims_only_what_is_proven(times, how, headline):
    assert said(measured(times, **BASELINE, **how))[0].startswith(headline)


def test_over_several_workloads_it_says_where_a_variant_wins_and_loses():
    headline, parts = said(run_data_of(study(), study_outcome))
    assert headline == (
        "In 7 of 10 workloads, method=fast is 2.0× to 4.0× faster than method=base. "
        "With batch=1 length=128 or batch=1 length=512, keep method=base: nothing is shown to beat it. "
        "With batch=16 length=512, method=base does not fit in memory, "
        "and several configs that do could be the best"
    )
    assert "7 faster, 9 unclear, 2 slower" in parts["How sure"]


@pytest.mark.parametrize(("also_async", "name"), [("fast", "method=none"), ("none", "method=none mode=sync")])
def test_a_baseline_is_named_by_its_first_word_if_that_tells_which(also_async, name):
    configs = grid(method=["none", "fast"], mode=["sync"]) + grid(method=[also_async], mode=["async"])
    sweep = Sweep(
        lambda method, mode: {}, configs, baseline={"method": "none", "mode": "sync"}, minimize="ms"
    )

    def outcome(config, repeat):
        return {"ms": (1 if config == {"method": "fast", "mode": "sync"} else 2) + repeat / 1e3}

    assert said(run_data_of(sweep, outcome))[0].startswith(
        f"method=fast mode=sync is 2.0× faster than {name}: "
    )


@pytest.mark.parametrize("question", [BASELINE, {"minimize": "ms"}])
@pytest.mark.parametrize("done", [0, 2])
def test_the_answer_names_a_config_that_may_yet_beat_its_winner(question, done):
    def outcome(config, repeat):
        if config["method"] == "a":
            return {"ms": 4 + repeat / 100}
        return {"ms": 1 + repeat / 100} if repeat < done else None

    sweep = Sweep(lambda method: {}, grid(method=["a", "b"]), **question)
    assert said(run_data_of(sweep, outcome))[1] == {
        "Not measured": "Not finished, and so not ranked: method=b.",
        "How sure": "Each finished config ran in 3 fresh processes.",
    }


def test_a_config_that_is_alone_in_its_workload_wins_nothing():
    run_data = measured({"a": [4, 8]}, **BASELINE)
    answer = describe(conclude(run_data), run_data)
    assert answer.headline == "In both workloads, there is only one config to rank"
    assert answer.tables == [(["workload", "time"], [["n=1", "4 ms"], ["n=2", "8 ms"]])]


def test_ranking_uses_the_pairing_so_it_never_contradicts_the_verdict():
    def outcome(config, repeat):
        drift = [1.0, 1.3, 0.8, 1.15, 0.9][repeat]
        return {
            "ms": drift
            * {"old": 10, "new": 9}[config["v"]]
            * random.Random(f"{config}{repeat}").gauss(1, 1e-3)
        }

    sweep = Sweep(lambda v: {}, grid(v=["old", "new"]), baseline={"v": "old"}, minimize="ms")
    run_data = run_data_of(sweep, outcome, repeats=5)
    assert [row["v"] for row in Run(run_data).best()] == ["new"]
    assert said(run_data)[0].startswith("v=new takes 10% less time than v=old")
    # Without a baseline too, since these repeats shared their blocks.
    unnamed = run_data_of(Sweep(lambda v: {}, grid(v=["old", "new"]), minimize="ms"), outcome, repeats=5)
    assert [row["v"] for row in Run(unnamed).best()] == ["new"]


@given(st.randoms(use_true_random=True), st.integers(1, 6))
def test_a_tie_with_the_baseline_is_exactly_a_verdict_of_same_or_unclear(rng, repeats):
    truth = {name: rng.uniform(1, 1.1) for name in "abcd"}
    sweep = Sweep(lambda method: {}, grid(method=list(truth)), **BASELINE)
    run_data = run_data_of(sweep, lambda c, _: {"ms": truth[c["method"]] * rng.gauss(1, 0.01)}, repeats)
    (standing,) = conclude(run_data).workloads
    winner, baseline = standing.winner, standing.baseline
    if winner is baseline:
        assert set(standing.ties) == {r for r in run_data.results if r.verdict and r.verdict.is_tie}
    else:
        assert (baseline in standing.ties) == winner.verdict.is_tie
    assert [row["method"] for row in Run(run_data).best()] == methods([winner, *standing.ties])


def test_with_a_baseline_each_workload_has_its_winner_and_none_wins_overall_unless_asked():
    run = Run(measured({"a": [2, 90], "b": [3, 60]}, **BASELINE))
    conclusion = run.conclusion()
    assert [(one.scope, one.winner.config["method"]) for one in conclusion.workloads] == [
        ({"n": 1}, "a"),
        ({"n": 2}, "b"),
    ]
    assert conclusion.overall is None
    assert run.conclusion(minimize="ms").overall.winner.config == {"method": "a", "n": 1}
    assert run.conclusion("ms>2.5").overall.winner.config == {"method": "b", "n": 1}
    assert [one.scope for one in run.conclusion(each="method").workloads] == [
        {"method": "a"},
        {"method": "b"},
    ]


def test_the_offload_example_compares_nothing_across_workloads(capsys):
    folder = FROZEN["offload"]
    for standing in load(folder).conclusion().workloads:
        assert len({result.config["workload"] for result in (standing.winner, *standing.ties)}) == 1
    assert main(["show", str(folder)]) == 0
    answer = capsys.readouterr().out.rpartition("\n\n")[2]
    assert "keep method=resident" in answer and "84% to 96% lower peak_mib than method=resident" in answer
    assert main(["show", str(folder), "--minimize", "time_ms"]) == 0
    assert "lowest time of all workloads" in capsys.readouterr().out


def test_a_variant_that_fails_where_the_baseline_runs_has_lost_there():
    _, parts = said(measured({"a": [4, 4], "b": [2, "crashed"]}, **BASELINE))
    assert parts["Ruled out"] == "No result: method=b at n=2 (crashed)."


def test_without_a_baseline_all_configs_compete():
    headline, parts = said(measured({"a": [1, 9, "oom"], "b": [2, 3, 4]}, minimize="ms"))
    assert headline.startswith("method=a n=1 has the lowest time, 1 ms")
    assert "the next, method=b n=1, is 2.0× slower" in headline
    assert parts["Where it loses"] == (
        "method=a loses to method=b at n=2 (3 ms against 9 ms). method=a has no result at n=3 (oom)."
    )
    level = {"a": [5], "b": [5], "c": [1]}
    assert said(measured(level, maximize="ms"))[0] == "2 configs are tied for the highest time, 5 ms"
    assert (
        said(measured(level, 0.05, maximize="ms"))[0]
        == "No clear winner: 2 configs could have the highest time, about 5 ms"
    )


def test_a_metric_that_is_not_positive_is_ranked_too():
    run = Run(measured({"a": [-5], "b": [0], "c": [-5.001]}, minimize="ms"))
    assert [row["method"] for row in run.best()] == ["c", "a"]


def test_without_an_objective_nothing_wins():
    headline, parts = said(measured({"a": [1], "b": [2]}))
    assert headline == "2 configs measured, none ranked"
    assert parts["What was measured"] == "ms runs from 1 (method=a) to 2 (method=b)."


@pytest.mark.parametrize("missing", [None, "n/a"])
def test_a_config_that_gave_the_metric_in_one_repeat_of_three_does_not_win(missing):
    def outcome(config, repeat):
        return {"ms": {"fast": 5.01, "slow": 500.01, "flaky": missing if repeat else 1.0}[config["v"]]}

    run_data = run_data_of(Sweep(lambda v: {}, grid(v=["fast", "slow", "flaky"]), minimize="ms"), outcome)
    assert [row["v"] for row in Run(run_data).best()] == ["fast"]
    assert [row["ms__repeats"] for row in Run(run_data).rows()] == [None, None, 1]
    assert (
        "v=flaky would have won, at 1 ms, but it gave ms in only 1 of 3 repeats."
        in said(run_data)[1]["Ruled out"]
    )


def test_a_late_failure_keeps_the_verdict_and_the_answer_says_that_it_would_have_won():
    def outcome(config, repeat):
        if (config["method"], repeat) == ("b", 4):
            return {"status": "crashed"}
        return {"ms": {"a": 10, "b": 5}[config["method"]] + repeat / 500}

    run_data = run_data_of(Sweep(lambda method: {}, grid(method=["a", "b"]), **BASELINE), outcome, repeats=5)
    run = Run(run_data)
    (row,) = run.rows("method==b")
    assert (row["status"], row["verdict"], row["repeats"], row["repeats__failed"]) == (
        "crashed",
        "faster",
        5,
        1,
    )
    assert (row["ms"], row["speedup"]) == (pytest.approx(5.003), pytest.approx(2, rel=1e-3))
    assert [row["method"] for row in run.best()] == ["a"]
    assert (
        "method=b would have won, at 5.003 ms, but 1 of its 5 repeats failed"
        in said(run_data)[1]["Ruled out"]
    )


def test_costs_stand_beside_the_winner_with_the_config_that_is_cheaper():
    def outcome(config, repeat):
        ms, mib = {"a": (10, 4000), "b": (30, 150)}[config["method"]]
        return {"ms": ms + repeat / 1000, "mib": mib}

    question = {"costs": {"mib": "lower", "kl": "lower"}, "units": {"mib": "MiB"}}
    run_data = run_data_of(Sweep(lambda method: {}, grid(method=["a", "b"]), **BASELINE, **question), outcome)
    headline, parts = said(run_data)
    assert headline.endswith("Keep method=a. method=b has 96% lower mib than method=a, but is 3.0× slower")
    assert parts["Not measured"] == "kl was not measured."
    assert methods(conclude(run_data).workloads[0].front) == ["a", "b"]


def test_a_saving_is_not_priced_by_a_slow_config_that_saves_a_little_more():
    figures = {"a": (10, 4000), "slow": (32, 145), "nearly": (14, 160), "half": (11, 2000)}

    def outcome(config, repeat):
        ms, mib = figures[config["method"]]
        return {"ms": ms + repeat / 1000, "mib": mib}

    sweep = Sweep(lambda method: {}, grid(method=list(figures)), **BASELINE, costs={"mib": "lower"})
    run_data = run_data_of(sweep, outcome)
    assert said(run_data)[0].endswith(
        "method=nearly has 96% lower mib than method=a, but takes 40% more time"
    )
    assert conclude(run_data).workloads[0].cheapest["mib"].config["method"] == "slow"


def test_a_saving_and_a_cost_of_one_config_name_it_once():
    def outcome(config, repeat):
        ms, mib, watts = {"a": (30, 100, 200), "b": (10, 130, 100)}[config["method"]]
        return {"ms": ms + repeat / 1000, "mib": mib, "watts": watts}

    costs = {"mib": "lower", "watts": "lower"}
    sweep = Sweep(lambda method: {}, grid(method=["a", "b"]), **BASELINE, costs=costs)
    lead = said(run_data_of(sweep, outcome))[0]
    assert lead.endswith("method=b has 50% lower watts than method=a. But it has 30% higher mib")


def test_a_gains_cost_is_in_the_lead():
    def outcome(config, repeat):
        ms, mib = {"a": (30, 100), "b": (10, 130)}[config["method"]]
        return {"ms": ms + repeat / 1000, "mib": mib}

    labels = {"method": "{}", "mib": "memory"}
    sweep = Sweep(
        lambda method: {}, grid(method=["a", "b"]), **BASELINE, costs={"mib": "lower"}, labels=labels
    )
    assert said(run_data_of(sweep, outcome))[0] == (
        "b is 3.0× faster than a: 10 ms against 30 ms. b has 30% higher memory than a"
    )


@pytest.mark.parametrize(
    ("metric", "unit"),
    [
        ("peak_mib", " MiB"),
        ("tokens_per_s", " tokens/s"),
        ("cache_mib_per_request", " MiB/request"),
        ("gpu__memory_peak_gb", " GiB"),
        ("loss", ""),
    ],
)
def test_a_label_keeps_the_unit_in_its_metrics_name(metric, unit):
    question = {"baseline": {"method": "a"}, "maximize": metric, "labels": {metric: "result"}}
    sweep = Sweep(lambda method: {}, grid(method=["a", "b"]), **question)
    run_data = run_data_of(sweep, lambda config, n: {metric: {"a": 10, "b": 30}[config["method"]] + n / 1e4})
    assert said(run_data)[0].endswith(f": 30{unit} against 10{unit}")


def test_the_stored_serving_run_reads_plainly_with_its_studys_labels():
    run_data = RunData.read(Folder(FROZEN["kv-serving"]))
    plan = replace(run_data.plan, labels=load_sweep("kv_serving").labels)
    assert said(replace(run_data, plan=plan))[0] == (
        "With 256-token answers, fp8(press=snapkv) serves 48% more requests than none (34% to 63%). "
        "With 32-token answers, keep none: nothing is shown to beat it"
    )


def test_a_column_that_a_config_failed_on_stays_in_a_narrow_table(capsys):
    def outcome(config, repeat):
        return {
            "ms": 1.0,
            **{f"a_long_name_{n}": 123456.0 for n in range(9)},
            "cos": float(config["m"] == "a"),
        }

    run_data = run_data_of(Sweep(lambda m: {}, grid(m=["a", "b"]), minimize="ms", require="cos>0"), outcome)
    results.details(Console(width=60), run_data)
    assert " cos " in capsys.readouterr().out


def test_a_caveat_that_could_change_the_winner_is_not_folded_away_in_markdown():
    sweep = Sweep(lambda n: {}, grid(n=range(9)), minimize="ms")
    state = state_of(sweep, lambda config, repeat: {"ms": 1 + config["n"] + repeat / 99}, sample=3)
    run_data = RunData(Folder("nowhere"), state.plan, tables.build(state), None)
    shown, _, folded = render(run_data, "markdown", (), None, conclude(run_data)).partition("<details>")
    assert "This is a random sample" in shown and "This is a random sample" not in folded


def test_a_ratio_never_rounds_a_difference_away():
    ratios = [words.ratio(value) for value in (1.004, 1.234, 12.34, 1234, 0.0123)]
    assert ratios == ["1.004×", "1.23×", "12.3×", "1,234×", "0.012×"]
