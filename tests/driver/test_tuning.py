"""Searches and boundaries on a real cluster with three logical GPUs."""

import csv
import os
import subprocess
import sys
from collections import Counter

import pytest

from orchestrator import load
from orchestrator.cli.main import main
from orchestrator.model.trial import FIRST_SCREENING, LONE_SCREENING
from orchestrator.strategies.search.strategy import MOST_AT_RANDOM
from tests.kit import eventually, just_killed, sweep_of, with_mark, write_sweep

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]

# The best of each shape is a=2 * shape, but for the faster ones that are spoiled.
SPOILED = """
    @task()
    def work(shape: int, a: int):
        if a == 11:
            raise ValueError("no such tile")
        if a == 12:
            os._exit(3)
        measure.output(a == 13)
        return {"ms": 1.0 if a > 10 else 10.0 + abs(a - 2 * shape)}
    sweep = Sweep(work, grid(shape=[1, 3], a=range(14)), each=["shape"], baseline={"a": 0}, minimize="ms")
"""


def test_tuning_uses_every_gpu_and_hands_over_sound_winners(tmp_path, capsys):
    out = str(tmp_path / "run")
    assert main(["run", str(write_sweep(tmp_path, SPOILED)), "--tune", "600", "--out", out]) == 0
    run = load(out)
    spoiled = {(row["a"], row["status"]) for row in run.rows() if row["status"] != "ok"}
    assert spoiled == {(11, "error"), (12, "crashed"), (13, "wrong")}
    trials = run.trials.to_pylist()
    assert {trial["gpu__ids"] for trial in trials} == {"0", "1", "2"}
    assert all(t["trial__excluded"] for t in trials if t["trial__repeat"] < 0 and t["a"] <= 10)
    assert all(row["output__checked"] and row["verdict"] == "faster" for row in run.winners())
    capsys.readouterr()
    main(["show", out, "--winners", "--format", "csv"])
    table = csv.DictReader(capsys.readouterr().out.splitlines())
    assert sorted((row["shape"], row["a"]) for row in table) == [("1", "2"), ("3", "6")]
    assert "The best so far" in (tmp_path / "run" / "report.html").read_text()


def test_tuning_learns_early_what_a_lone_trial_takes_though_screenings_always_run(tmp_path):
    body = """
        @task()
        def work(n: int):
            return {"ms": measure.time(lambda: time.sleep(0.001 * (1 + n)), max_seconds=0.01)}
        sweep = Sweep(work, grid(n=range(60)), minimize="ms")
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", tune=600)
    trials = sorted(run.trials.to_pylist(), key=lambda trial: trial["trial__started"])
    assert any(trial["trial__lanes"] for trial in trials)
    assert LONE_SCREENING in [trial["trial__repeat"] for trial in trials[:45]]


def test_a_search_adds_configs_to_a_running_block_and_screens_each_once(tmp_path):
    body = """
        @task()
        def work(n: int):
            if n % 7 == 0:
                raise ValueError(f"no tile of {n}")
            return {"ms": measure.time(lambda: time.sleep(0.001 * (1 + n % 9)), max_seconds=0.01)}
        sweep = Sweep(work, grid(n=range(90)), minimize="ms")
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", search=60, tolerance=0, max_repeats=3)
    trials = [trial for trial in run.trials.to_pylist() if trial["trial__repeat"] == FIRST_SCREENING]
    # Several errors in a row have one of them run again, to check its GPU.
    trials = [trial for trial in trials if "to check its GPU" not in (trial["trial__excluded"] or "")]
    assert len(trials) == len({trial["n"] for trial in trials}) == 60
    assert all(trial["status"] == ("ok" if trial["n"] % 7 else "error") for trial in trials)
    lanes = max(trial["trial__lanes"] or 0 for trial in trials)
    assert max(Counter(trial["trial__block"] for trial in trials).values()) > max(lanes, MOST_AT_RANDOM)


def test_configs_that_are_slow_to_get_ready_do_not_take_the_time_for_confirming(tmp_path):
    body = """
        HERE = Path(__file__).parent
        @task()
        def work(n: int):
            if not (HERE / f"ready{n}").exists() and len(list(HERE.glob("ready*"))) >= 12:
                while True:
                    print(time.sleep(0.1), flush=True)
            (HERE / f"ready{n}").touch()
            return {"ms": measure.time(lambda: time.sleep(0.001 * (1 + n % 9)), max_seconds=0.01)}
        sweep = Sweep(work, grid(n=range(900)), minimize="ms")
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", tune=30, timeout=3000, tolerance=0)
    assert len(run.winners()) == 1 and {row["status"] for row in run.rows()} == {"ok"}


@pytest.mark.parametrize("ms", ["measure.time(lambda: time.sleep(0.001), max_seconds=0.01)", "1.0 + n"])
def test_a_config_that_hangs_before_any_has_a_result_does_not_take_the_time_for_confirming(tmp_path, ms):
    body = f"""
        HERE = Path(__file__).parent
        @task()
        def work(n: int):
            if not os.path.lexists(HERE / "first"):
                (HERE / "first").symlink_to(str(n))
            while os.readlink(HERE / "first") == str(n):
                print(time.sleep(0.1), flush=True)
            return {{"ms": {ms}}}
        sweep = Sweep(work, grid(n=range(12)), minimize="ms")
    """
    run = sweep_of(tmp_path, body).run(tmp_path / "run", tune=20, timeout=3000, tolerance=0)
    assert len(run.winners()) == 1
    assert int(os.readlink(tmp_path / "first")) not in [row["n"] for row in run.rows()]


def test_a_trial_does_not_outlast_the_time_for_tuning(tmp_path, capsys):
    body = """
        @task()
        def work(n: int):
            time.sleep(3000)
        sweep = Sweep(work, grid(n=range(50)), minimize="ms")
    """
    file = str(write_sweep(tmp_path, body))
    assert main(["run", file, "--tune", "3", "--timeout", "3000", "--out", str(tmp_path / "run")]) == 1
    assert "a larger --tune goes on" in " ".join(capsys.readouterr().out.split())


def test_a_range_in_yaml_gives_the_largest_value_of_a_command(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "command: test {batch} -le {limit}\ngrid: {batch: 1..64, limit: [9, 40]}\nlimits: {largest: batch}\n"
    )
    assert main(["run", str(tmp_path / "sweep.yaml"), "--repeats", "3", "--out", str(tmp_path / "run")]) == 0
    run = load(tmp_path / "run")
    assert sorted((row["limit"], row["batch"]) for row in run.winners()) == [(9, 9), (40, 40)]
    assert len(run.rows()) <= 14


def test_a_search_ranks_and_limits_by_derived_columns(tmp_path):
    body = """
        def priced(row):
            return {"usd": row["s"] * (1 + abs(row["n"] - 9)), "size": row["n"]}
        configs = grid(n=range(12))
        sweep = Sweep(lambda n: {"s": 2.0}, configs, derive=priced, minimize="usd", require="size<7")
    """
    assert [row["n"] for row in sweep_of(tmp_path, body).run(tmp_path / "run", search=12).winners()] == [6]


def test_tuning_goes_on_after_a_kill(tmp_path, cluster):
    file, out = write_sweep(tmp_path, SPOILED), tmp_path / "run"
    command = [sys.executable, file, "--tune", "600", "--out", out]
    mark = str(tmp_path)
    driver = subprocess.Popen(command, env=with_mark(mark) | cluster.env, stdout=subprocess.DEVNULL)
    journal = out / "journal.jsonl"
    eventually(lambda: journal.exists() and journal.read_text().count("\n") > 12)
    with just_killed(driver, mark):
        before = set(load(out).trials["trial__id"].to_pylist())
    subprocess.run(command, env=os.environ | cluster.env, stdout=subprocess.DEVNULL, check=True)
    run = load(out)
    assert before < set(run.trials["trial__id"].to_pylist())
    assert sorted((row["shape"], row["a"]) for row in run.winners()) == [(1, 2), (3, 6)]
