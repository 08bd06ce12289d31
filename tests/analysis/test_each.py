"""`each` says which configs compete, and a race judges `require` as the tables do."""

import json
import random
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import simulated_sweeps
from benchmarks.simulated_sweeps import planner_of
from orchestrator import Sweep, grid, load
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.cli.outcome import exit_status
from orchestrator.driver.derive import Deriver
from orchestrator.driver.finish import judged
from orchestrator.driver.job import expand
from orchestrator.driver.run_writer import RunWriter
from orchestrator.plan.options import Options
from orchestrator.report.figures import figures
from orchestrator.results.summary import config_results
from orchestrator.store.folder import Folder
from orchestrator.strategies.scores import Score, merits
from tests.kit import folder_with, raysweep, trial_of, write_sweep
from tests.report.kit import finished

DOLLARS = {("ref", 1): 4, ("ref", 8): 95, ("a", 1): 1, ("a", 8): 5, ("b", 1): 2, ("b", 8): 3}


def priced(each, **more):
    configs = grid(backend=["ref", "a", "b"], threads=[1, 8])
    more = {"baseline": {"backend": "ref"}, "minimize": "dollars"} | more
    return Sweep(lambda backend, threads: {}, configs, each=each, **more)


def dollars(config, repeat):
    return {"dollars": DOLLARS[config["backend"], config["threads"]] * (1 + repeat / 997)}


def read(path, sweep):
    return RunData.read(Folder(folder_with(path / "run", sweep, dollars)))


def named(rows):
    return [(row["backend"], row["threads"]) for row in rows]


@pytest.mark.parametrize(
    ("each", "headline", "best"),
    [
        ([], "backend=a threads=1 has the lowest dollars, 1.001", [("a", 1)]),
        (
            ["backend"],
            "In all 3 workloads, threads=1 has the lowest dollars",
            [("ref", 1), ("a", 1), ("b", 1)],
        ),
        (["threads"], "backend=b has 97% lower dollars", [("a", 1), ("b", 8)]),
        (None, "backend=a has 75% lower dollars", [("a", 1)]),
    ],
)
def test_each_decides_who_competes_and_leaves_the_speedups(tmp_path, capsys, each, headline, best):
    run_data = read(tmp_path, priced(each))
    assert headline in describe(conclude(run_data), run_data).headline
    run = load(run_data.folder.path)
    assert named(run.best()) == best
    assert [row["speedup"] for row in run.rows("backend==a")] == pytest.approx([4, 19])
    for flags in ([], ["--format", "markdown"]):
        assert main(["show", str(run.path), *flags]) == 0
        assert ("lower dollars than" in capsys.readouterr().out) == (each in (None, ["threads"]))


def test_configs_of_different_baselines_are_not_paired(tmp_path):
    """Their repeats rise and fall together by chance, and only pairing would call 3% a proven lead."""
    sweep = priced([])

    def outcome(config, repeat):
        level = {("a", 1): 1.0, ("a", 8): 1.03}.get((config["backend"], config["threads"]), 50.0)
        return {
            "dollars": level * (1.00001, 1.20001, 0.80001)[repeat],
            "block": f"{config['threads']} {repeat}",
        }

    assert named(load(folder_with(tmp_path / "run", sweep, outcome)).best()) == [("a", 1), ("a", 8)]


def test_the_report_leads_with_the_metric_and_json_ranks_within_workloads(tmp_path, capsys):
    run_data = read(tmp_path, priced(["backend"]))
    titles = [figure.title for figure in figures(run_data, conclude(run_data)) if figure.pictures]
    assert titles[0].startswith("dollars by") and "Gain over the baseline" in titles
    main(["show", str(run_data.folder.path), "--minimize", "dollars", "--format", "json"])
    assert named(json.loads(capsys.readouterr().out)) == list(DOLLARS)


@pytest.mark.parametrize(("each", "status"), [(None, 0), ([], 0), (["threads"], 1)])
def test_a_stated_workload_in_which_nothing_meets_require_is_unanswered(tmp_path, each, status):
    run_data = read(tmp_path, priced(each, require="dollars<2.5"))
    assert exit_status(run_data, conclude(run_data), Options()) == status


@settings(max_examples=25, deadline=None)
@given(
    st.sampled_from([[], ["backend"], ["threads"], ["backend", "threads"]]),
    st.sampled_from([{"backend": "ref"}, {"threads": 1}, None]),
    st.integers(0, 999),
)
def test_a_race_crowns_the_best_of_each_workload(each, baseline, seed):
    plan, rng = (
        expand(priced(each, baseline=baseline, minimize="ms"), Options.checked(best=True), ""),
        random.Random(seed),
    )
    truth = {key: DOLLARS[config["backend"], config["threads"]] for key, config in plan.configs.items()}
    state = simulated_sweeps.run(
        plan, lambda keys: [truth[k] * rng.uniform(1, 1.01) for k in keys], rng, gpus=3
    )
    results = config_results(state)
    for result in results:
        rivals = [truth[r.key] for r in results if all(r.config[a] == result.config[a] for a in each)]
        assert (result.role == "winner") == (truth[result.key] == min(rivals))
        assert result.role != "winner" or result.key not in plan.pairs or result.speedup
    assert not state.history.exclusions  # no repeat ran twice


def test_a_search_scores_a_config_against_its_own_workload():
    small, large = ({"a": Score(size, 0), "b": Score(4 * size, 0)} for size in (1, 100))
    assert merits(small) == merits(large) == {"a": 1, "b": 0.25}


def raced(path, limit, mem=lambda row: {"cost": row["mem"]}):
    """Run a race in which the fastest config costs 99. Return the roles that its driver ends with."""
    sweep = Sweep(lambda k: {}, grid(k=[0, 1, 2]), minimize="ms", require=f"cost<{limit}", derive=mem)
    plan, folder = expand(sweep, Options.checked(best=True), "race"), Folder(path)
    folder.write_plan(plan)
    with closing(RunWriter(folder, plan, lambda plan: None)) as writer:
        writer.after_trial = Deriver(sweep, folder, writer.state, pytest.fail).catch_up
        planner = planner_of(writer.state)
        while block := planner.next_block(lambda _: 1, lambda _: True):
            for spec in block.specs:
                k = plan.configs[spec.key]["k"]
                ms = [5, 10, 30][k] * (1 + spec.repeat / 997)
                writer.add(trial_of(plan, spec.key, spec.repeat, ms=ms, mem=[99, 5, 5][k]))
            planner.release(block)
        return [result.role for result in judged(sweep, folder, writer.merged([]), pytest.fail).results]


def roles(path):
    return [row["best__role"] for row in load(path).rows()]


def test_a_race_goes_by_derived_columns_and_so_does_a_reader_of_its_journal(tmp_path):
    assert raced(tmp_path, 50) == roles(tmp_path) == ["dropped", "winner", "dropped"]
    journal = tmp_path / "journal.jsonl"
    whole = journal.read_text()
    assert raced(tmp_path, 50) == roles(tmp_path) and journal.read_text() == whole
    journal.write_text("".join(whole.splitlines(keepends=True)[:9]))  # killed before the round was judged
    assert roles(tmp_path) == ["survivor"] * 3


def test_a_resumed_race_goes_by_the_edited_question(tmp_path):
    raced(tmp_path, 50)
    assert raced(tmp_path, 100) == roles(tmp_path) == ["winner", "dropped", "dropped"]
    dearer = raced(tmp_path, 100, lambda row, run: {"cost": row["mem"] * len(run.rows())})
    assert dearer == roles(tmp_path) == ["dropped", "winner", "dropped"]


@pytest.mark.slow
def test_a_real_race_goes_by_derived_columns(tmp_path):
    body = """
        def f(k: int):
            return {"ms": [5.001, 10.001][k], "mem": [99, 5][k]}
        sweep = Sweep(f, grid(k=[0, 1]), minimize="ms", require="c<50", derive=lambda r: {"c": r["mem"]})
    """
    done = raysweep("run", write_sweep(tmp_path, body), "--best", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    (tmp_path / "run" / "results.parquet").unlink()
    assert roles(tmp_path / "run") == ["dropped", "winner"]


def test_derive_is_not_called_on_rows_without_results(tmp_path):
    def outcome(config, repeat):
        return {"ref": {"status": "oom"}, "a": dollars(config, repeat), "b": None}[config["backend"]]

    sweep = replace(priced(None), derive=lambda row: {"cents": 100 * row["dollars"]})
    _, notices = finished(tmp_path, sweep, outcome)
    assert not notices
    assert [row["cents"] and round(row["cents"], -1) for row in load(tmp_path).rows()] == [
        None,
        None,
        100,
        500,
        None,
        None,
    ]
