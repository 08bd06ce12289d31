"""Whole sweeps on a real cluster with logical GPUs."""

import errno
import itertools
import json
import os
import platform
import shutil
import sys

import pytest

from orchestrator import BadInput, SweepStopped, load
from orchestrator.cli.main import main, run_sweep
from orchestrator.store.journal import Journal
from tests.kit import ROOT, sweep_of, write_sweep

pytestmark = pytest.mark.usefixtures("cluster")


def test_trials_are_pinned_and_never_share_a_gpu(tmp_path):
    body = """
        @task(gpus=lambda c: c["tp"])
        def work(tp: int, n: int, mode: str):
            time.sleep(0.3)
            return {"visible": os.environ["CUDA_VISIBLE_DEVICES"], "ms": 1.0}
        configs = grid(tp=[1, 2], n=range(4), mode=["a", "b"])
        sweep = Sweep(work, configs, baseline={"mode": "a"}, minimize="ms")
    """
    trials = sweep_of(tmp_path, body).run(tmp_path / "run", repeats=1).trials.to_pylist()
    assert len({trial["trial__pid"] for trial in trials}) == len(trials) == 16
    assert all(t["visible"] == t["gpu__ids"] and len(t["visible"].split(",")) == t["tp"] for t in trials)
    assert {gpu for trial in trials for gpu in trial["visible"].split(",")} == {"0", "1", "2"}
    for a, b in itertools.combinations(trials, 2):
        if (a["tp"], a["n"]) == (b["tp"], b["n"]):
            assert (a["trial__block"], a["visible"]) == (b["trial__block"], b["visible"])
        if a["trial__started"] < b["trial__ended"] and b["trial__started"] < a["trial__ended"]:
            assert set(a["visible"].split(",")).isdisjoint(b["visible"].split(","))


def test_a_request_that_no_node_can_meet_is_refused(tmp_path):
    sweep = sweep_of(tmp_path, "@task(gpus=4)\ndef work(): return {}\nsweep = Sweep(work, grid())")
    with pytest.raises(BadInput, match=r"needs 4 GPUs on one node, and the cluster has 1 node with 3 GPUs"):
        sweep.run(tmp_path / "run")


def test_resuming_after_edits(tmp_path, capsys, monkeypatch):
    body = """
        @task(gpus=3)
        def work(n: int):
            if n == 2 and not Path(__file__).with_name("fixed").exists():
                raise ValueError(os.environ["HF_TOKEN"] + " " + os.environ["EXTRA"])
            return {"ms": n}
        sweep = Sweep(work, grid(n=[1, 2]), minimize="ms", derive=lambda row: {"twice": row["n"] * 2},
                      summary=lambda run: f"{len(run.rows())} rows")
    """
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "x7" * 12)
    monkeypatch.setenv("EXTRA", "forwarded")
    out = tmp_path / "run"

    def run(text, *flags):
        sys.modules.pop("edited", None)
        file = write_sweep(tmp_path, text, "edited")
        status = main(
            ["run", str(file), "--out", str(out), "--repeats", "1", "--forward-env", "EXTRA", *flags]
        )
        return status, load(out).trials["n"].to_pylist(), "".join(capsys.readouterr())

    status, ran, text = run(body)
    assert (status, ran) == (1, [1, 2])
    assert "* forwarded" in text
    assert secret not in text
    assert not any(secret.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())

    (tmp_path / "fixed").touch()
    assert run(body)[:2] == (1, [1, 2])
    assert run(body.replace("[1, 2]", "[3, 2, 1]"), "--retry-failed")[:2] == (0, [1, 2, 3, 2])
    assert load(out).results["twice"].to_pylist() == [6, 4, 2]

    changed, before = body.replace('"ms": n', '"ms": 2 * n'), (out / "results.parquet").read_bytes()
    status, _, text = run(changed)
    assert (status, "the task's code" in text, (out / "results.parquet").read_bytes()) == (2, True, before)
    status, _, text = run(changed, "n=1,4", "--allow-changes")
    assert (status, "Old and new trials were mixed" in text, "2 rows" in text) == (0, True, True)

    journal = out / "journal.jsonl"
    python = json.loads(load(out).trials["trial__versions"][0].as_py())["python"]
    journal.write_text(journal.read_text().replace(f'"python":"{python}"', '"python":"3.0.0"'))
    status, _, text = run(changed, "n=1,4,5")
    assert (status, f"python 3.0.0 → {python}" in text) == (2, True)


def test_a_gpu_that_fails_everything_is_set_aside_and_blames_no_config(tmp_path, capsys):
    body = """
        def work(n: int):
            if os.environ["CUDA_VISIBLE_DEVICES"] == "1":
                raise RuntimeError("CUDA error: uncorrectable ECC error")
            time.sleep(0.3)
            return {}
        sweep = Sweep(work, grid(n=range(24)))
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", repeats=1)
    assert {(row["status"], row["repeats"]) for row in run.rows()} == {("ok", 1)}
    assert "GPU 1: it fails trials that work elsewhere" in capsys.readouterr().err


def test_a_task_that_always_fails_is_not_taken_for_bad_gpus(tmp_path, capsys):
    sweep = sweep_of(tmp_path, "def work(n: int): raise ValueError\nsweep = Sweep(work, grid(n=range(20)))")
    assert run_sweep(sweep, ["--out", str(tmp_path / "run")]) == 1
    assert {row["status"] for row in load(tmp_path / "run").rows()} == {"error"}
    assert "Set aside" not in capsys.readouterr().err


def test_a_killed_slot_actor_costs_nothing(tmp_path, cluster):
    body = f"""
        @task(gpus=3)
        def work(n: int):
            import psutil
            if n == 1 and not (once := Path(__file__).with_name("once")).exists():
                once.touch()
                for process in psutil.Process({cluster.nodes[0].pid}).children(recursive=True):
                    if "".join(process.cmdline()).startswith("ray::SlotActor"):
                        process.kill()
                time.sleep(60)
            return {{}}
        sweep = Sweep(work, grid(n=range(3)))
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", repeats=2, timeout=30)
    assert [(row["status"], row["repeats"]) for row in run.rows()] == [("ok", 2)] * 3
    assert run.trials.num_rows == 6


def test_a_full_disk_stops_the_sweep_and_the_same_call_resumes(tmp_path, monkeypatch):
    sweep = sweep_of(
        tmp_path, "@task(gpus=3)\ndef work(n: int): return {}\nsweep = Sweep(work, grid(n=range(4)))"
    )
    add, calls = Journal.add, itertools.count()

    def fill_up(journal, *entry):
        if next(calls) == 2:
            os.dup2(os.open("/dev/full", os.O_WRONLY), journal._fd)
        add(journal, *entry)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", fill_up)
        with pytest.raises(SweepStopped, match=os.strerror(errno.ENOSPC)):
            sweep.run(tmp_path / "run", repeats=1)
    assert sweep.run(tmp_path / "run", repeats=1).trials["n"].to_pylist() == [0, 1, 2, 3]


def test_a_model_that_cannot_be_had_stops_the_sweep_once(tmp_path, capsys):
    body = """
        def fetch(model):
            raise OSError(f"there is no {model}")
        @task(prepare=fetch)
        def work(model: str, n: int): return {}
        sweep = Sweep(work, grid(model="such model", n=range(9)))
    """
    assert main(["run", str(write_sweep(tmp_path, body)), "--out", str(tmp_path / "run")]) == 2
    assert capsys.readouterr().err.count("there is no such model") == 1


def test_a_task_with_no_file_travels_pickled_and_reports_progress(tmp_path, capsys):
    scope = {"__name__": "__main__"}
    cell = """
from orchestrator import *
import time
SCALE = 3
@task(gpus=3)
def work(n: int):
    measure.progress("half way")
    time.sleep(1.2)
    return {"x": SCALE * n}
sweep = Sweep(work, grid(n=2))
"""
    exec(cell, scope)
    assert scope["sweep"].run(tmp_path / "run", repeats=1).rows()[0]["x"] == 6
    assert "half way" in capsys.readouterr().err


def test_a_sweep_that_format_1_left_half_done_resumes_with_no_trial_repeated(tmp_path, capsys):
    here = shutil.copytree(ROOT / "tests" / "released" / "format1", tmp_path / "copy")
    out, journal = here / "halfway", here / "halfway" / "journal.jsonl"
    # A resume rightly refuses another Python, and this test must pass on any.
    journal.write_text(journal.read_text().replace('"3.11.7"', f'"{platform.python_version()}"'))
    before = load(out).trials.to_pylist()

    arguments = ["run", str(here / "halfway.py"), "--out", str(out)]
    assert main(arguments) == 2 and "an older one kept no record" in capsys.readouterr().err
    assert main([*arguments, "--allow-changes"]) == 1  # one config always fails
    run = load(out)
    after = run.trials.to_pylist()
    assert [{name: new[name] for name in old} for old, new in zip(before, after, strict=False)] == before
    counted = [(t["config__id"], t["trial__repeat"]) for t in after if not t["trial__excluded"]]
    assert len(counted) == len(set(counted)) and sum(bool(t["trial__excluded"]) for t in after) == 1
    assert [row["verdict"] for row in run.rows()] == [None, None, "faster", "faster", "same", None]
    written = json.loads((out / "run.json").read_text())
    rule = written["plan"]["policy"]
    assert (written["raysweep_format"], rule["rule"], rule["tolerance"]) == (3, "strict", 0.02)

    capsys.readouterr()
    main(["run", str(here / "halfway.py"), "--out", str(out)])
    assert "Nothing ran" in capsys.readouterr().err
    assert load(out).trials.num_rows == len(after)


def test_a_mistyped_ranking_metric_stops_the_sweep_after_its_first_results(tmp_path, capsys):
    body = """
        @task(gpus=3)
        def work(v: int): return {"time_ms": 1.0 + v}
        sweep = Sweep(work, grid(v=range(10)), baseline={"v": 0}, minimize="ms")
    """
    assert run_sweep(sweep_of(tmp_path, body), ["--out", str(tmp_path / "run")]) == 1
    assert "the nearest is 'time_ms'" in capsys.readouterr().err
    assert load(tmp_path / "run").trials.num_rows == 3


def test_a_race_with_a_constraint_ends_with_its_answer(tmp_path, capsys):
    body = """
        import random
        @task(gpus=3)
        def work(impl: str):
            ms, cos = {"ref": (10, 1), "good": (5, 0.99), "wrong": (1, 0.2)}[impl]
            return {"ms": ms * random.uniform(1, 1.001), "cos": cos}
        sweep = Sweep(work, grid(impl=["ref", "good", "wrong"]), baseline={"impl": "ref"}, minimize="ms")
    """
    sweep, flags = sweep_of(tmp_path, body), ["--out", str(tmp_path / "run"), "--best"]
    assert run_sweep(sweep, [*flags, "--where", "cos>0.98"]) == 0
    answer = capsys.readouterr().out.rpartition("\n\n")[2].splitlines()
    assert answer[0].startswith("impl=good is 2.0× faster than impl=ref") and len(answer) <= 5
    assert [(row["best__role"], row["repeats"]) for row in load(tmp_path / "run").rows()] == [
        ("dropped", 8),
        ("winner", 8),
        ("dropped", 3),
    ]
    assert run_sweep(sweep, [*flags[:2], "--where", "coss>0.98"]) == 1
    assert capsys.readouterr().out.splitlines()[-1].startswith("No winner is named: --where 'coss>0.98'")


def test_a_command_that_never_prints_the_ranking_metric_stops_too(tmp_path, capsys):
    line = """echo '{"time_ms": {v} }'"""
    assert (
        main(["cmd", line, "v=1,2,3,4,5,6", "--minimize", "ms", "--gpus", "3", "--out", str(tmp_path)]) == 1
    )
    assert "the nearest is 'time_ms'" in capsys.readouterr().err
    assert load(tmp_path).trials.num_rows == 3
