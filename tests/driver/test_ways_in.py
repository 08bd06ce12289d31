"""Commands, YAML, searches, callbacks and notebooks, on a real cluster with logical GPUs."""

import shlex
import statistics
import sys

import pytest
from ray import tune

from orchestrator import BadInput, load
from orchestrator.cli.main import main
from tests.kit import sweep_of, write_sweep

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
BENCH = """
import json, os, random, sys
print(f"took {int(sys.argv[1]) * random.uniform(1, 1.01)} ms")
print(json.dumps({"visible": os.environ["CUDA_VISIBLE_DEVICES"]}))
"""


def test_a_command_is_pinned_and_judged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.py").write_text(BENCH)
    line = f"{shlex.quote(sys.executable)} bench.py {{batch}}"
    goal = ["--metric", r"ms=took (\S+) ms", "--minimize", "ms", "--baseline", "batch=8"]
    assert main(["cmd", line, "batch=1,8,32", *goal, "--repeats", "4"]) == 0
    run = load("runs/bench")
    assert [(row["batch"], row["verdict"]) for row in run.rows()] == [
        (1, "faster"),
        (8, None),
        (32, "slower"),
    ]
    assert run.trials["visible"].to_pylist() == run.trials["gpu__ids"].to_pylist()


def test_a_missing_program_stops_the_sweep_once(tmp_path, capsys):
    assert main(["cmd", "no-such-program {n}", "n=1,2,3", "--out", str(tmp_path / "run")]) == 2
    assert capsys.readouterr().err.count("no-such-program is not a program") == 1


def test_a_yaml_sweep_runs_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "own" / "lib").mkdir(parents=True)
    (tmp_path / "own" / "scale.py").write_text("SCALE = 3")
    (tmp_path / "own" / "lib" / "__init__.py").write_text(
        "from scale import SCALE\ndef work(n: int): return {'x': SCALE * n}"
    )
    (tmp_path / "own" / "tripled.yml").write_text("task: lib:work\ngrid: {n: [1, 2]}\nlimits: {repeats: 2}")
    monkeypatch.chdir(tmp_path)
    assert main(["run", "own/tripled.yml"]) == 0
    assert [(row["x"], row["repeats"]) for row in load("runs/tripled").rows()] == [(3, 2), (6, 2)]


def test_a_search_closes_in_on_the_best_and_resumes(tmp_path, capsys):
    body = """
        def work(a: int, b: int):
            if a > 9000:
                raise MemoryError
            return {"ms": 1 + abs(a - 3000) + abs(b - 7000)}
        sweep = Sweep(work, grid(a=range(10_000), b=range(10_000)), minimize="ms")
    """
    command = ["run", str(write_sweep(tmp_path, body)), "--out", str(tmp_path / "run"), "--repeats", "2"]
    assert main([*command, "--search", "50"]) == 0
    assert "The search saw 50 of 100,000,000 configs" in capsys.readouterr().out
    first = load(tmp_path / "run")
    assert main([*command, "--search", "70"]) == 0
    run = load(tmp_path / "run")
    assert (
        run.trials["trial__id"].to_pylist()[: first.trials.num_rows] == first.trials["trial__id"].to_pylist()
    )
    assert len(run.rows()) == 70
    assert {row["repeats"] for row in run.rows() if row["status"] == "ok"} == {2}
    # The median of random configs is 5,600.
    assert statistics.median(row["ms"] or 20_000 for row in run.rows()[40:]) < 3500


def test_a_search_keeps_to_the_budget_and_to_a_small_grid(tmp_path):
    body = """
        def work(n: int):
            time.sleep(0.2)
            return {"ms": n + 1}
        sweep = Sweep(work, grid(n=range(5000)), minimize="ms")
    """
    sweep = sweep_of(tmp_path, body)
    run = sweep.run(tmp_path / "timed", search=5000, budget=6)
    assert 5 <= len(run.rows()) < 100
    [winner] = run.winners()
    assert winner["repeats"] >= 3 and winner["n"] == min(row["n"] for row in run.rows() if row["repeats"])
    assert len(sweep.run(tmp_path / "small", search=20, repeats=1, overrides={"n": range(7)}).rows()) == 7


def test_mlflow_gets_each_row_once(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    from mlflow import MlflowClient
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    uri = (tmp_path / "mlruns").as_uri()
    body = """
        def work(n: int):
            return {"ms": 10.0 / n}
        sweep = Sweep(work, grid(n=[1, 2]), baseline={"n": 1}, minimize="ms")
    """
    sweep = sweep_of(tmp_path, body)
    for values in ([1, 2], [1, 2], [1, 2, 0]):
        sweep.callbacks = [MLflowLoggerCallback(tracking_uri=uri, experiment_name="sweep")]
        sweep.run(tmp_path / "run", repeats=1, overrides={"n": values})
    client = MlflowClient(uri)
    runs = [run.data for run in client.search_runs([client.get_experiment_by_name("sweep").experiment_id])]
    got = [(r.params["n"], r.params["status"], r.metrics.get("ms"), r.metrics.get("speedup")) for r in runs]
    assert sorted(got) == [("0", "error", None, None), ("1", "ok", 10, 1), ("2", "ok", 5, pytest.approx(2))]


def test_a_callback_that_fails_costs_no_result_and_gets_the_rest_later(tmp_path, capsys):
    class Tracker(tune.Callback):
        down = True

        def on_trial_result(self, iteration, trials, trial, result, **info):
            if self.down and seen:
                raise ConnectionError("the tracker is down")
            seen.append(result["x"])

    seen = []
    sweep = sweep_of(tmp_path, "def work(n: int): return {'x': n}\nsweep = Sweep(work, grid(n=range(3)))")
    sweep.callbacks = [Tracker()]
    assert len(sweep.run(tmp_path / "run", repeats=1).rows()) == 3
    assert "the tracker is down" in capsys.readouterr().err
    Tracker.down = False
    assert sweep.run(tmp_path / "run", repeats=1).trials.num_rows == 3
    assert seen == [0, 1, 2]
    sweep.callbacks = [print]
    with pytest.raises(BadInput, match=r"ray\.tune\.Callback"):
        sweep.run(tmp_path / "other")


def test_a_task_defined_in_a_notebook_cell(tmp_path):
    from jupyter_client import KernelManager

    cells = [
        "from orchestrator import *\nSCALE = 3\ndef helper(n): return SCALE * n",
        "def work(n: int):\n    return {'x': helper(n)}",
        "run = Sweep(work, grid(n=[1, 2])).run(repeats=1)\nassert run.results['x'].to_pylist() == [3, 6]",
        "assert Sweep(work, grid(n=[1, 2, 3])).run(repeats=1).trials.num_rows == 3",
        "SCALE = 4\nimport pytest\nwith pytest.raises(BadInput, match='code'): Sweep(work, grid(n=1)).run()",
    ]
    kernel = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.start_kernel(cwd=tmp_path)
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        for cell in cells:
            reply = client.execute_interactive(cell, timeout=120)["content"]
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert (tmp_path / "runs" / "work" / "report.html").exists()


@pytest.mark.usefixtures("cluster")
def test_a_sweep_stops_for_a_choice_and_goes_on_with_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = ["cmd", "echo 2 ms {last} ms", "last=2,3", "--metric", r"ms=(\S+) ms", "--minimize", "ms"]
    line += ["--repeats", "2", "--max-parallel", "1", "--baseline", "last=2"]
    assert main(line) == 1
    assert "last=3: ms has 2 values in one trial (2, 3)" in " ".join(capsys.readouterr().err.split())
    assert main([*line, "--take", "sum"]) == 0
    assert [(row["ms"], row["repeats"]) for row in load("runs/echo").rows()] == [(4, 2), (5, 2)]
    assert main([*line, "--take", "max"]) == 2
    assert "--take sum → max" in " ".join(capsys.readouterr().err.split())
