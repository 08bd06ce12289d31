"""Sweeps in the jobs of a real Slurm."""

import re
from collections import Counter
from contextlib import closing, suppress

import psutil
import pyarrow.parquet as pq
import pytest

from tests.cluster.slurm import CAN_RUN, Slurm
from tests.kit import ROOT, eventually, write_sweep

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CAN_RUN, reason="needs root, Slurm and ip")]

# As trainers do, it answers SIGTERM by stopping early. Trials wait for each other, so every GPU gets one.
SWEEP = """
    import socket

    @task(ranks=lambda config: 3 if config["n"] == "ranks" else None)
    def work(n: str):
        stop = []
        signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
        job = os.environ["SLURM_JOB_ID"]
        for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
            Path(f"{job}-{socket.gethostname()}-{gpu}.began").touch()
        while not stop and not (Path("go").exists() or (n == "0" and Path("first").exists())):
            time.sleep(0.02)
        if n == "ranks":
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            if os.environ["RANK"] == "0":
                with socket.create_server(address) as server:
                    assert len({server.accept()[1][0] for _ in range(2)}) == 2
            else:
                time.sleep(1)
                socket.create_connection(address).close()
        return {"whole": int(not stop), "is_task": int("SLURM_PROCID" in os.environ)}

    sweep = Sweep(work, grid(n=["0", "1", "2", "3"]))
"""


@pytest.fixture
def slurm(tmp_path_factory):
    with closing(Slurm(tmp_path_factory.mktemp("slurm"))) as cluster:
        yield cluster


def submit(slurm, folder, options, arguments):
    """Submit the manual's file, with a small sweep in place of the study."""
    folder.mkdir()
    write_sweep(folder, SWEEP, "sweep")
    page = (ROOT / "docs/guides/slurm.md").read_text()
    script = re.search(r"^#!/bin/bash\n.*?(?=```)", page, re.S | re.M)[0]
    script = re.sub(r" --gpus-per-node=\d+| --cpus-per-task=\d+|source .*", "", script)
    command = f"python sweep.py --repeats 1 --out run {arguments}"
    (folder / "job.sh").write_text(re.sub(r"exec .*", f"exec {command}", script))
    return slurm.run(f"sbatch --parsable --output=log {options} job.sh", folder)


def counted(folder):
    rows = pq.read_table(folder / "run" / "trials.parquet").to_pylist()
    return [row for row in rows if not row["trial__excluded"]]


def listening(slurm):
    """The ports that Ray has opened on the first node."""
    ports = []
    for line in slurm.run("ip netns exec n1 ss --no-header --listening --tcp --numeric").splitlines():
        ports.append(int(line.split()[3].rpartition(":")[2]))
    return [port for port in ports if port != 6818]  # slurmd's


def tokens(slurm):
    found = {}
    for process in slurm.processes():
        with suppress(psutil.Error, KeyError):  # it has just ended
            if process.name() == "raylet":
                variables = process.environ()
                found.setdefault(variables["SLURM_JOB_ID"], set()).add(variables["RAY_AUTH_TOKEN"])
    return found


def test_two_jobs_share_the_nodes_and_one_runs_out_of_time(slurm, tmp_path):
    long_tmpdir = slurm.folder / ("scratch" * 12)
    long_tmpdir.mkdir()
    a, b = tmp_path / "a", tmp_path / "b"
    timed = submit(slurm, a, f"--gpus-per-node=1 --export=ALL,TMPDIR={long_tmpdir}", "")
    (a / "first").touch()
    other = submit(slurm, b, "--ntasks=3 --gpus-per-task=1", "n=0,1,2,ranks")

    def gpus_in_use(folder):
        return {tuple(file.stem.split("-")[1:]) for file in folder.glob("*.began")}

    def log(folder):
        return (folder / "log").read_text()

    eventually(lambda: len(gpus_in_use(a)) == 2 and (a / "run" / "journal.jsonl").exists(), 120)
    slurm.run(f"scontrol update job={timed} EndTime=now+1")  # Slurm looks every 30 s
    eventually(lambda: len(gpus_in_use(b)) == 3, 120)
    assert gpus_in_use(a) == {("n1", "0"), ("n2", "0")}
    assert gpus_in_use(b) == {("n1", "1"), ("n1", "2"), ("n2", "1")}
    assert "on 2 nodes with 1 GPU and 1 CPU core." in log(a)
    assert "1 node with 2 GPUs and 2 CPU cores" in log(b) and "1 node with 1 GPU and 1 CPU core" in log(b)
    assert [port for port in listening(slurm) if port < 32768 or port in (44217, 52365)] == []

    eventually(lambda: slurm.state(timed) == "TIMEOUT")
    assert "the same command resumes" in log(a)
    assert [(row["n"], row["whole"]) for row in counted(a)] == [("0", 1)]
    assert (a / "run" / "report.html").exists()
    first_token = tokens(slurm)[other]

    slurm.run(f"scontrol requeue {timed}")
    slurm.run(f"scontrol update job={timed} TimeLimit=10")
    (b / "go").touch()
    eventually(lambda: timed in tokens(slurm))
    assert len(first_token) == 1 and not tokens(slurm)[timed] & first_token
    (a / "go").touch()
    for job, folder in ((other, b), (timed, a)):
        eventually(lambda job=job: slurm.state(job) not in ("RUNNING", "COMPLETING"), 120)
        assert slurm.state(job) == "COMPLETED", log(folder)
        rows = counted(folder)
        assert Counter((row["status"], row["whole"], row["is_task"]) for row in rows) == {("ok", 1, 0): 4}
    assert "the same command resumes" in log(a)  # the first start's output is kept
    eventually(
        lambda: {process.name() for process in slurm.processes()} <= {"slurmd", "slurmctld", "slurmscriptd"}
    )
