"""What `wrong` does to a whole sweep."""

import json
import os

import pytest

from benchmarks.local_cluster import LocalCluster
from orchestrator import load
from tests.kit import raysweep, write_sweep

pytestmark = pytest.mark.slow

BODY = """
    import random

    def work(way: str):
        is_off = way == "fast" and Path(__file__).with_name("bug").exists()
        measure.output([random.random() + is_off, 1e-9 * len(way)])
        return {"ms": {"base": 10, "honest": 5, "fast": 1}[way] * (1 + os.getpid() % 7 / 1000)}

    sweep = Sweep(work, grid(way=["base", "honest", "fast"]), baseline={"way": "base"}, minimize="ms")
"""


@pytest.fixture(scope="module")
def env():
    with LocalCluster() as cluster:
        cluster.head(gpus=0, cpus=1)
        yield os.environ | cluster.env


def test_a_wrong_config_never_wins(env, tmp_path):
    file = write_sweep(tmp_path, BODY)
    assert raysweep("run", file, "--repeats", 2, "--out", tmp_path / "old", env=env).returncode == 0
    (tmp_path / "bug").touch()
    done = raysweep("run", file, "--best", "--out", tmp_path / "new", env=env)
    assert done.returncode == 0 and "wrong: way=fast: output[0] is 1." in done.stdout
    assert "failed" not in done.stderr

    run = load(tmp_path / "new")
    _, honest, fast = run.rows()
    assert (fast["status"], fast["verdict"], fast["best__role"]) == ("wrong", None, "dropped")
    assert fast["speedup"] == pytest.approx(10, rel=0.01)
    assert fast["repeats"] < 3 <= honest["repeats"] == honest["output__checked"]
    assert [row["way"] for row in run.best()] == ["honest"]
    changes = run.compare(load(tmp_path / "old"))
    assert [row["way"] for row in changes if row["compare__regression"]] == ["fast"]


def test_a_trial_that_was_never_compared_runs_again(env, tmp_path):
    file, out = write_sweep(tmp_path, BODY), tmp_path / "run"
    (tmp_path / "bug").touch()
    raysweep("run", file, "--repeats", 1, "--out", out, env=env)
    lines = (out / "journal.jsonl").read_text().splitlines(keepends=True)
    (out / "journal.jsonl").write_text("".join(line for line in lines if "check" not in json.loads(line)))
    for table in out.glob("*.parquet"):
        table.unlink()
    assert [(row["status"], row["verdict"]) for row in load(out).rows()[1:]] == [("pending", None)] * 2
    assert "2 configs was not checked" in raysweep("show", out).stdout

    assert raysweep("run", file, "--repeats", 1, "--out", out, env=env).returncode == 1
    assert [(row["status"], row["repeats"]) for row in load(out).rows()] == [
        ("ok", 1),
        ("ok", 1),
        ("wrong", 1),
    ]


@pytest.mark.slow
def test_a_comparison_that_is_killed_is_tried_again(env, tmp_path):
    body = BODY.replace("len(way)]", "len(way) ** 2], check=lambda a, b: os.kill(os.getpid(), 9)")
    done = raysweep(
        "run",
        write_sweep(tmp_path, body),
        "way=base,honest",
        "--repeats",
        1,
        "--out",
        tmp_path / "run",
        env=env,
    )
    assert "not checked, and may be wrong: the comparison was cut short 3 times" in " ".join(
        done.stdout.split()
    )
    assert load(tmp_path / "run").trials.num_rows == 4
