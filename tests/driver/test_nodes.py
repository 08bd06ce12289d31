"""Workers that join and die under `ray start --head`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray

from orchestrator import BadInput
from orchestrator.cli.main import main
from orchestrator.driver import cluster_state
from tests.kit import eventually, sweep_of

pytestmark = pytest.mark.slow


def test_a_worker_that_joins_is_used_and_its_death_costs_nothing(tmp_path, cluster):
    body = """
        def work(n: int):
            here = Path(__file__).parent
            if "LATE" in os.environ:
                if (here / "joined").exists():
                    (here / "doomed").touch()
                    time.sleep(600)
                (here / "joined").touch()
            (here / "begun").touch()
            while "LATE" not in os.environ and not (here / "go").exists():
                time.sleep(0.1)
            return {"late": "LATE" in os.environ}
        sweep = Sweep(work, grid(n=range(12)))
    """

    def meddle():
        try:
            eventually((tmp_path / "begun").exists)
            worker = cluster.worker(1, 1, LATE="1")
            eventually((tmp_path / "doomed").exists)
            cluster.kill(worker)
        finally:
            (tmp_path / "go").touch()

    with ThreadPoolExecutor() as pool:
        meddling = pool.submit(meddle)
        run = sweep_of(tmp_path, body).run(tmp_path / "run", repeats=1)
        meddling.result()
    assert sorted(run.trials["n"].to_pylist()) == list(range(12))
    assert {row["status"] for row in run.rows()} == {"ok"}
    assert sum(run.trials["late"].to_pylist()) == 1


def test_a_type_that_the_autoscaler_can_add_is_waited_for(tmp_path, cluster, capsys, monkeypatch):
    body = """
        @task(accelerator=lambda c: c["card"])
        def work(card: str): return {"node": os.environ.get("NODE")}
        sweep = Sweep(work, grid(card="A10G"))
    """
    sweep = sweep_of(tmp_path, body)
    with pytest.raises(BadInput, match=r"needs 1 A10G GPU on one node, and the cluster has .*3 GPUs"):
        sweep.run(tmp_path / "run")

    # What `ray up` leaves on a head. This test then plays the autoscaler.
    resources = {"accelerator_type:A10G": 1}
    kinds = {"gpu": {"resources": {"GPU": 1, "CPU": 1} | resources}}
    Path(cluster.env["HOME"], "ray_bootstrap_config.yaml").write_text(
        json.dumps({"max_workers": 1, "available_node_types": kinds})
    )
    monkeypatch.setattr(cluster_state, "EXPLAIN_AFTER_S", 1)

    def add_node():
        try:
            eventually(
                lambda: "Waiting for the autoscaler to add a node with 1 A10G" in capsys.readouterr().err
            )
        finally:
            cluster.worker(1, 1, f"--resources={json.dumps(resources)}", NODE="new", CUDA_LAUNCH_BLOCKING="1")

    with ThreadPoolExecutor() as pool:
        adding = pool.submit(add_node)
        assert sweep.run(tmp_path / "run", repeats=1).rows()[0]["node"] == "new"
        adding.result()

    assert main(["doctor"]) == 1
    here, _, there = capsys.readouterr().out.partition("\nNode ")
    assert "1 node with 1 A10G GPU" in here
    assert ("CUDA_LAUNCH_BLOCKING" in here, "CUDA_LAUNCH_BLOCKING" in there) == (False, True)


def test_a_plain_worker_that_leaves_gpus_unpinned(tmp_path, cluster, capsys):
    """Each trial still gets a GPU of its own, and the run says that they gave way to other work."""
    body = """
        @task(accelerator="T4")
        def work(n: int):
            here, gpu = Path(__file__).parent, os.environ["CUDA_VISIBLE_DEVICES"]
            (here / f"began-{n}").touch()
            while len(list(here.glob("began-*"))) < 2:
                time.sleep(0.05)
            return {"gpu": f"GPU {gpu}", "device": measure.device(), "nice": os.nice(0)}
        sweep = Sweep(work, grid(n=[1, 2]))
    """
    resources = '--resources={"accelerator_type:T4": 1}'
    env = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "5,7"}
    worker = cluster.worker(2, 2, resources, **env)
    try:
        rows = sweep_of(tmp_path, body).run(tmp_path / "run", repeats=1, timeout=60).rows()
    finally:
        cluster.kill(worker)
        eventually(lambda: "accelerator_type:T4" not in ray.cluster_resources())
    assert {(row["gpu"], row["device"]) for row in rows} == {("GPU 5", "cuda"), ("GPU 7", "cuda")}
    printed = " ".join(capsys.readouterr().err.split())
    assert printed.count(f"A trial warned: it ran at nice {rows[0]['nice']:.0f}") == 1
