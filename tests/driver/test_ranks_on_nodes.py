"""Trials whose ranks span several Ray nodes. tests/cluster runs gloo across nodes."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.local_cluster import LocalCluster
from orchestrator import load
from tests.kit import eventually, write_sweep

SWEEP = """
@task(ranks="n")
def work(n: int, case: str):
    rank = int(os.environ["RANK"])
    if case == "fails" and rank == 2:
        raise ValueError("the last rank's own fault")
    mark = Path(os.environ["MARK"])
    if case == "lost" and not mark.exists():
        if os.environ["NODE"] == "worker" and os.environ["LOCAL_RANK"] == "0":
            mark.touch()
        time.sleep(600)
    print("sees", os.environ["CUDA_VISIBLE_DEVICES"], "as", os.environ["LOCAL_RANK"])
    return {"ms": measure.time(lambda: time.sleep(0.05 * (rank == n - 1)), warmup=1, samples=3)}
configs = grid(n=[2], case=["good"]) + grid(n=[3], case=["good", "fails"]) + grid(n=[4], case=["lost"])
sweep = Sweep(work, configs)
"""


@pytest.mark.slow  # starts three Ray nodes
def test_ranks_are_packed_fail_with_their_cause_and_outlive_a_node(tmp_path, monkeypatch):
    monkeypatch.setenv("MARK", str(tmp_path / "mark"))
    monkeypatch.setenv("NODE", "head")
    with LocalCluster() as cluster:
        cluster.head(2, 2)
        worker = cluster.worker(2, 2, NODE="worker")
        command = [sys.executable, write_sweep(tmp_path, SWEEP), "--repeats", "1", "--out", tmp_path / "run"]
        with subprocess.Popen(command, env=os.environ | cluster.env) as driver:
            try:
                eventually((tmp_path / "mark").exists, 200)
                cluster.kill(worker)
                cluster.worker(2, 2, NODE="spare")
                driver.wait(200)
            finally:
                driver.kill()
    trials = {(row["n"], row["case"]): row for row in load(tmp_path / "run").trials.to_pylist()}
    assert {
        key: (row["trial__nodes"], (row["ms"] or 0) >= 50, row["error"]) for key, row in trials.items()
    } == {
        (2, "good"): (1, True, None),
        (3, "good"): (2, True, None),
        (3, "fails"): (2, False, "rank 2: ValueError: the last rank's own fault"),
        (4, "lost"): (2, True, None),
    }
    assert [one["rank"] for one in json.loads(trials[4, "lost"]["trial__rank_details"])] == [0, 1, 2, 3]
    log = (tmp_path / "run" / trials[4, "lost"]["trial__log"]).read_text()
    assert all(f"[rank {rank}] sees 0,1 as {rank % 2}" in log for rank in range(4))


SHARDS = """
@task(ranks=2)
def work(kernel: str):
    rank = int(os.environ["RANK"])
    measure.output([1 + rank * {"plain": 1.0, "close": 1 + 1e-9, "off": 2.0}[kernel]], rtol=1e-6)
    return {"ms": 1.0}
sweep = Sweep(work, grid(kernel=["plain", "close", "off"]), baseline={"kernel": "plain"}, minimize="ms")
"""


@pytest.mark.slow  # starts two Ray nodes
def test_an_output_is_compared_on_the_node_of_its_rank(tmp_path):
    with LocalCluster() as cluster:
        cluster.head(1, 2)
        cluster.worker(1, 2)
        command = [sys.executable, write_sweep(tmp_path, SHARDS), "--repeats", "1", "--out", tmp_path / "run"]
        subprocess.run(command, env=os.environ | cluster.env, timeout=200)
    run = load(tmp_path / "run")
    _, close, off = run.rows()
    assert run.trials["trial__nodes"].to_pylist() == [2, 2, 2]
    assert (close["status"], close["output__checked"]) == ("ok", 1)
    assert off["status"] == "wrong" and "rank 1: " in off["error"]


HANGS_FIRST = """
@task(ranks=2)
def work(n: int):
    first = Path(__file__).with_name("first")
    if os.environ["RANK"] == "0" and not os.path.lexists(first):
        first.symlink_to(str(n))
    while not os.path.lexists(first) or os.readlink(first) == str(n):
        print(time.sleep(0.1), flush=True)
    return {"ms": 1.0 + n}
sweep = Sweep(work, grid(n=range(12)), minimize="ms")
"""


@pytest.mark.slow  # starts four Ray nodes
def test_a_screening_that_hangs_is_ended_on_all_its_nodes_in_time_to_confirm_a_winner(tmp_path):
    with LocalCluster() as cluster:
        cluster.head(1, 2)
        for _ in range(3):
            cluster.worker(1, 2)
        command = [sys.executable, write_sweep(tmp_path, HANGS_FIRST), "--tune", "40", "--timeout", "3000"]
        subprocess.run([*command, "--out", tmp_path / "run"], env=os.environ | cluster.env, timeout=200)
    run = load(tmp_path / "run")
    assert len(run.winners()) == 1
    assert int(os.readlink(tmp_path / "first")) not in [row["n"] for row in run.rows()]
