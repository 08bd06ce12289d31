"""The commands of docs/guides/clusters.md, from a laptop, on three nodes that share no folder."""

import json
import os
import re
import shutil
from collections import Counter
from contextlib import ExitStack

import pytest
from huggingface_hub import snapshot_download

from orchestrator import load
from tests.cluster.hosts import ADDRESSES, network
from tests.kit import ROOT, eventually, write_sweep
from tests.manual import commands_of, files_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() or not all(map(shutil.which, ("/usr/sbin/sshd", "rsync", "ip", "tmux"))),
        reason="needs root, for namespaces, and sshd, rsync, ip and tmux",
    ),
    pytest.mark.timeout(600),
]
PAGE = ROOT / "docs" / "guides" / "clusters.md"
SECRET = "hf_" + "q3" * 12
OWN = """
    import socket
    import beside

    @task(cpus=len(os.sched_getaffinity(0)))
    def work(n: int, label: str = "", seconds: float = 1):
        print("the token is", os.environ.get("HF_TOKEN"))
        Path("/tmp/working").touch()
        time.sleep(seconds)
        measure.artifact("host.txt").write_text(socket.gethostname())
        return {"value": beside.double(n), "token": len(os.environ.get("HF_TOKEN", ""))}
    sweep = Sweep(work, grid(n=range(15)))
"""
RANKS = """
    @task(ranks=3, cpus=len(os.sched_getaffinity(0)), preload=["torch.distributed"])
    def work():
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor([dist.get_rank() + 1.0])
        dist.all_reduce(total)
        def step():
            time.sleep(0.1 * (dist.get_rank() == 2))
            dist.all_reduce(torch.ones(8))
        return {"total": total, "ms": measure.time(step, max_seconds=1)}
    sweep = Sweep(work, grid())
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    folder = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        hosts = network(folder, stack)
        laptop = hosts["laptop"]
        for name in re.findall(r"^  ~/raysweep/(\S+):", text := (ROOT / "cluster.yaml").read_text(), re.M):
            (laptop.home / name).symlink_to(ROOT / name)
        for placeholder, value in {
            "HEAD_ADDRESS": ADDRESSES["head"],
            "WORKER_ADDRESS_1": ADDRESSES["worker1"],
            "WORKER_ADDRESS_2": ADDRESSES["worker2"],
            "SSH_USER": "root",
            ": ./": f": {ROOT}/",
            f"# ~/my_model.py: {ROOT}/my_model.py": "~/beside.py: ./beside.py",
        }.items():
            text = text.replace(placeholder, value)
        (laptop.home / "cluster.yaml").write_text(text)
        (laptop.home / "beside.py").write_text("def double(n): return 2 * n")
        write_sweep(laptop.home, OWN, "own")
        laptop.run(commands_of(PAGE)[0])
        yield hosts


def fetched(laptop, output):
    """Run the command that the sweep ended with."""
    command = re.search(r"ray rsync-down .*", output)[0].strip()
    laptop.run(command)
    return laptop.home / command.split()[-1]


def all_joined(head):
    status = head.run("source ~/.bashrc; ray status")
    return re.search(rf"/{3 * len(os.sched_getaffinity(0))}\.0 CPU", status)


def test_the_manuals_commands_run_the_kv_study(hosts):
    laptop = hosts["laptop"]
    _, whole_study, send, check, detach, follow = commands_of(PAGE)
    for name, text in files_of(PAGE).items():
        (laptop.home / name).write_text(text)
    assert "--quick" in laptop.run(whole_study, ok=False)  # there is no GPU
    laptop.run(send)
    folder = fetched(laptop, laptop.run(check))
    assert [(row["status"], row["model_weights"]) for row in load(folder).rows()] == [
        ("ok", "pretrained")
    ] * 2
    assert (folder / "report.html").exists()
    laptop.run(detach)
    assert "2 ok" in laptop.run(follow)


def test_modules_and_secrets_go_out_and_logs_and_artifacts_come_back(hosts):
    laptop, head = hosts["laptop"], hosts["head"]
    eventually(lambda: all_joined(head), 200)
    with (head.home / ".bashrc").open("a") as file:
        print(f"export HF_TOKEN={SECRET}", file=file)
    for name in ("worker1", "worker2"):
        (hosts[name].home / "beside.py").unlink()  # so it has to come from the driver
    output = laptop.run("ray submit cluster.yaml own.py -- --repeats 1")
    folder = fetched(laptop, output)
    trials = load(folder).trials.to_pylist()
    assert sorted((t["value"], t["token"]) for t in trials) == [(2 * n, len(SECRET)) for n in range(15)]
    assert {trial["trial__host"] for trial in trials} == {"head", "worker1", "worker2"}
    assert Counter(f.read_text() for f in folder.rglob("host.txt")) == Counter(
        t["trial__host"] for t in trials
    )
    assert all("the token is" in (folder / trial["trial__log"]).read_text() for trial in trials)
    assert SECRET not in output
    assert not any(SECRET.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_ranks_span_the_head_and_both_workers(hosts):
    laptop = hosts["laptop"]
    eventually(lambda: all_joined(hosts["head"]), 200)
    write_sweep(laptop.home, RANKS, "ranks")
    folder = fetched(laptop, laptop.run("ray submit cluster.yaml ranks.py -- --repeats 1"))
    [trial] = load(folder).trials.to_pylist()
    assert (trial["status"], trial["total"], trial["trial__straggler"]) == ("ok", 6, 2), trial["error"]
    assert {rank["host"] for rank in json.loads(trial["trial__rank_details"])} == {
        "head",
        "worker1",
        "worker2",
    }


@pytest.mark.parametrize("where", ["import absent\ndef work(): ...", "def work(): import absent"])
def test_a_module_that_never_reached_the_head_points_to_file_mounts(hosts, where):
    laptop = hosts["laptop"]
    write_sweep(laptop.home, f"{where}\nsweep = Sweep(work, grid())", "lacking")
    output = laptop.run("ray submit cluster.yaml lacking.py -- --repeats 1", ok=False)
    assert '"~/absent.py": "./absent.py" (or its folder) to file_mounts' in output


def test_a_port_needs_the_token(hosts):
    join = f"python -c 'import ray; ray.init(\"{ADDRESSES['head']}:6379\")'"
    assert "auth" in hosts["laptop"].run(f"RAY_AUTH_TOKEN={'0' * 64} {join}", ok=False).lower()


def test_ray_job_submit(hosts):
    laptop, head = hosts["laptop"], hosts["head"]
    head.run("mkdir job && cp beside.py job")
    write_sweep(head.home / "job", OWN.replace("range(15)", "[1, 2]"), "sweep")
    job = re.search(r"`(ray job submit .*?)`", PAGE.read_text())[1]
    folder = fetched(laptop, laptop.run(f"ray exec cluster.yaml 'cd job && {job} --repeats 1'"))
    assert load(folder).results["value"].to_pylist() == [2, 4]


def test_a_detached_run_outlasts_a_worker_that_is_cut_off(hosts):
    laptop, head, worker = hosts["laptop"], hosts["head"], hosts["worker2"]
    eventually(lambda: all_joined(head), 200)
    (working := worker.folder / "tmp" / "working").unlink(missing_ok=True)
    laptop.run("ray submit --tmux cluster.yaml own.py -- n=1,2,3,4,5,6 seconds=4 --repeats 1 --out runs/cut")
    eventually(working.exists)
    laptop.run("ip link set worker2 down")
    eventually((head.home / "runs" / "cut" / "report.html").exists, 200)
    assert "6 ok" in laptop.run("ray exec cluster.yaml 'raysweep show runs/cut'")
    trials = load(head.home / "runs" / "cut").trials.to_pylist()
    assert sorted(trial["n"] for trial in trials) == [1, 2, 3, 4, 5, 6]
    assert "worker2" not in {trial["trial__host"] for trial in trials}
