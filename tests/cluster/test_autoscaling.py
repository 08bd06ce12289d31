"""Ray's real autoscaler, with its fake provider, which starts nodes as processes on this machine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress

import psutil
import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from orchestrator import load
from orchestrator.model.capacity import Capacity, Node, reserve
from orchestrator.model.needs import Resources
from tests.kit import eventually, write_sweep

# A single trial ends only when three nodes have begun one.
SWEEP = """
    @task(ranks=lambda config: 2 if config["n"] == "ranks" else None)
    def work(n: str):
        if n != "ranks":
            Path(os.environ["BEGUN"], n).touch()
            while len(os.listdir(os.environ["BEGUN"])) < 3:
                time.sleep(0.05)
        return {"world": int(os.environ.get("WORLD_SIZE", 1))}

    sweep = Sweep(work, grid(n=["ranks", "a", "b", "c", "d"]), needs_gpu=True)
"""
TOO_LARGE = "sweep = Sweep(task(gpus=2)(lambda: {}), grid())"
HEAD = "ray start --head --num-cpus=0 --include-dashboard=false --autoscaling-config=cluster.json"


def test_nodes_that_may_not_exist_are_asked_for_but_not_counted_on():
    node = Node(2, 8)
    capacity = Capacity(Counter({node: 1}), untried=Counter({node: 4}))
    assert (capacity.slots(Resources()), capacity.possible(Resources())) == (2, 10)
    assert reserve([Resources(ranks=2)], capacity, None)[Resources(ranks=2)].layout == (2,)
    assert capacity.layout(Resources(), 3) == ()
    assert str(capacity) == "1 node with 2 GPUs and 8 CPU cores, and an autoscaler may add more"


@contextmanager
def autoscaling(folder, version=2):
    """Yield the start of a command that runs on the head, which has namespaces of its own."""
    worker = {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 2**27}, "min_workers": 0}
    config = {
        "cluster_name": "tests",
        "max_workers": 3,
        "idle_timeout_minutes": 0.05,
        "upscaling_speed": 10,
        "provider": {
            "type": "external",  # Ray's wheel lacks the defaults that the type fake_multinode reads
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD_NODE_ID,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {}, "node_config": {}, "max_workers": 0},
            "gpu": worker | {"node_config": {}, "max_workers": 3},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for step in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        config[f"{step}_commands"] = []
    (folder / "cluster.json").write_text(json.dumps(config))
    env = {
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(version - 1),
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    if version == 2:
        env["RAY_CLOUD_INSTANCE_ID"] = FAKE_HEAD_NODE_ID
    network = "ip link set lo up; ip link add e0 type veth peer name e1; ip address add 10.79.0.1/24 dev e0"
    routes = "ip link set e0 up; ip link set e1 up; ip route add default dev e0"  # it leads nowhere
    script = f"{network}; {routes}; {HEAD} >head.log 2>&1; echo up; read"
    spaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*spaces, "bash", "-ec", script], cwd=folder, env=os.environ | env, **pipes
    ) as head:
        assert head.stdout.readline() == b"up\n", (folder / "head.log").read_text()
        yield psutil.Process(head.pid).children()[0]


def run(head, file, *arguments):
    enter = ["nsenter", f"--target={head.pid}", "--net", "--pid", "--mount", f"--wd={file.parent}"]
    command = [*enter, sys.executable, file, "--repeats=1", f"--out={file.stem}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def nodes(head):
    count = 0
    for process in head.children(recursive=True):
        with suppress(psutil.Error):
            count += process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE
    return count


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and ip")
def test_a_cluster_grows_from_no_worker_and_shrinks_again(tmp_path, monkeypatch):
    (tmp_path / "begun").mkdir()
    monkeypatch.setenv("BEGUN", str(tmp_path / "begun"))
    monkeypatch.setenv("RAY_TMPDIR", tempfile.mkdtemp())
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    with autoscaling(tmp_path, int(os.environ.get("RAYSWEEP_TEST_AUTOSCALER", 2))) as head:
        done = run(head, write_sweep(tmp_path, SWEEP, "grows"))
        assert done.returncode == 0, done.stderr
        assert "Asking the autoscaler for 1 GPU for each of 2 ranks" in done.stderr
        worlds = {row["n"]: row["world"] for row in load(tmp_path / "grows").rows()}
        assert worlds == {"ranks": 2, "a": 1, "b": 1, "c": 1, "d": 1}

        refused = run(head, write_sweep(tmp_path, TOO_LARGE, "large"))
        assert (refused.returncode, "a trial needs 2 GPUs on one node" in refused.stderr) == (2, True)
        eventually(lambda: nodes(head) == 1)
