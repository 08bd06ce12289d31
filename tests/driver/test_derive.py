"""An objective or a cost from `derive` has a value for each repeat, and is judged like any metric."""

import random
from contextlib import closing

import pytest

from benchmarks.simulated_sweeps import planner_of
from orchestrator import Sweep, grid, load
from orchestrator.driver.derive import Deriver
from orchestrator.driver.finish import judged
from orchestrator.driver.job import expand
from orchestrator.driver.run_writer import RunWriter
from orchestrator.plan.options import Options
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from tests.kit import raysweep, trial_of, write_sweep

SECONDS = {("ref", 1): 4.0, ("ref", 8): 3.0, ("a", 1): 1.0, ("a", 8): 0.16}
COMPARED = ("usd", "usd__low", "usd__high", "speedup", "speedup__low", "verdict", "repeats", "best__role")


def priced(row):
    return {"usd": row["threads"] * row["s"], "gain": row.get("speedup")}


def simulate(path, derive=None, best=False, **question):
    """Run or resume a noisy sweep whose task gives usd itself unless it is derived. Return the notices."""
    question = {"minimize": "usd", "each": [], "baseline": {"backend": "ref"}} | question
    configs = grid(backend=["ref", "a"], threads=[1, 8])
    sweep = Sweep(lambda backend, threads: {}, configs, derive=derive, **question)
    plan, folder, notices = expand(sweep, Options.checked(best=best), "priced"), Folder(path), []
    path.mkdir(exist_ok=True)
    folder.write_plan(plan)
    with closing(RunWriter(folder, plan, lambda plan: None)) as writer:
        if derive:
            writer.after_trial = Deriver(sweep, folder, writer.state, notices.append).catch_up
        planner = planner_of(writer.state, random.Random(0))
        while block := planner.next_block(lambda _: 1, lambda _: True):
            for spec in block.specs:
                backend, threads = plan.configs[spec.key].values()
                noise = random.Random(f"{backend}{threads}{spec.repeat}").lognormvariate(0, 0.06)
                s = SECONDS[backend, threads] * noise
                metrics = {"s": s} if derive else {"s": s, "usd": threads * s}
                writer.add(trial_of(plan, spec.key, spec.repeat, **metrics))
            planner.release(block)
        tables.write(folder, judged(sweep, folder, writer.merged([]), notices.append).tables)
    return notices


def answer(path):
    run = load(path)
    rows = [[row.get(name) for name in COMPARED] for row in run.rows()]
    return rows, [(row["backend"], row["threads"]) for row in run.best(minimize="usd")]


@pytest.mark.parametrize("question", [{}, {"best": True}, {"minimize": "s", "costs": {"usd": "lower"}}])
def test_a_derived_metric_is_judged_as_if_the_task_gave_it(tmp_path, question):
    simulate(tmp_path / "measured", **question)
    assert not simulate(tmp_path / "derived", priced, **question)
    expected = answer(tmp_path / "measured")
    assert expected[1] == [("a", 1)]
    assert answer(tmp_path / "derived") == expected
    assert all(row["gain"] == row["speedup"] for row in load(tmp_path / "derived").rows())
    (tmp_path / "derived" / "results.parquet").unlink()
    assert answer(tmp_path / "derived") == expected


def test_a_resume_goes_by_the_edited_derive(tmp_path):
    simulate(tmp_path, priced)
    simulate(tmp_path, lambda row: {"usd": row["s"]})
    (tmp_path / "results.parquet").unlink()
    assert answer(tmp_path)[1] == [("a", 8)]


def test_a_cost_may_read_the_speedup_of_its_repeat(tmp_path):
    assert not simulate(tmp_path, lambda row: {"t": 1 / row["speedup"]}, minimize="s", costs={"t": "lower"})
    (row,) = load(tmp_path).rows("backend==a and threads==1")
    assert row["t__low"] < 0.25 < row["t__high"] < 0.4


@pytest.mark.parametrize(
    ("derive", "why"),
    [
        (lambda row, run: {"usd": row["s"] * len(run.rows())}, "takes the run"),
        (lambda row: {"usd": row["s__high"] * 4}, "TypeError"),
    ],
)
def test_a_derive_that_needs_all_repeats_keeps_its_column_and_says_what_it_lacks(tmp_path, derive, why):
    simulate(tmp_path, priced)
    (notice,) = simulate(tmp_path, derive)
    assert "usd from derive= has no interval" in notice and why in notice
    assert all(row["usd"] >= 4 * row["s"] and "usd__low" not in row for row in load(tmp_path).rows())


@pytest.mark.slow
def test_a_real_race_for_the_fewest_dollars(tmp_path):
    body = """
        import random
        def f(backend: str, threads: int):
            return {"s": {"ref": 4, "a": 1}[backend] / threads**0.5 * random.uniform(0.99, 1.01)}
        sweep = Sweep(f, grid(backend=["ref", "a"], threads=[1, 8]), minimize="usd", each=[],
                      baseline={"backend": "ref"}, derive=lambda row: {"usd": row["threads"] * row["s"]})
    """
    done = raysweep("run", write_sweep(tmp_path, body), "--best", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    (tmp_path / "run" / "results.parquet").unlink()
    (row,) = load(tmp_path / "run").best()
    assert [row[n] for n in ("backend", "threads", "best__role", "verdict")] == ["a", 1, "winner", "faster"]
    assert 0.9 < row["usd__low"] < row["usd"] < row["usd__high"] < 1.1
