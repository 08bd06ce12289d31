"""Reading what Slurm has given a job."""

import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.cluster import connect
from orchestrator.cluster.slurm import Share, SlurmJob, gpus_by_hosts
from orchestrator.errors import BadInput
from orchestrator.model import scratch
from orchestrator.slot import topology

BATCH = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_ON_NODE": "8"}
TASK = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_CPUS_PER_TASK": "2"}


@pytest.mark.parametrize(
    ("more", "share", "spreads"),
    [
        ({}, Share(8, 0), True),
        ({"CUDA_VISIBLE_DEVICES": "2,5"}, Share(8, 2), True),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, Share(8, 0), True),
        ({"SLURM_GPUS_ON_NODE": "3"}, Share(8, 3), True),
        ({"SLURM_CPUS_ON_NODE": "128", "SLURM_JOB_NUM_NODES": "1"}, Share(64, 0), False),
        ({"SLURM_STEP_ID": "-5"}, Share(8, 0), True),
        (TASK | {"SLURM_STEP_ID": "4294967291"}, Share(8, 0), True),
        (TASK | {"SLURM_STEP_ID": "-6"}, Share(8, 0), True),
        (TASK, Share(2, 0), False),
        (TASK | {"SLURM_PTY_PORT": "40000"}, Share(8, 0), True),
        ({"SLURMD_NODENAME": "", "SLURM_JOB_NUM_NODES": "1", "CUDA_VISIBLE_DEVICES": "0"}, Share(0, 0), True),
    ],
)
def test_the_share_of_this_node(more, share, spreads, monkeypatch):
    monkeypatch.setattr(topology, "cpu_count", lambda: 64)
    job = SlurmJob(BATCH | more)
    assert (job.share(), connect.spreads(job, None), connect.spreads(job, "local")) == (share, spreads, False)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("", 0),
        ("gpu:2(IDX:0-1)", 2),
        ("gpu:a100:4(IDX:0-3)", 4),
        ("gpu:2080:1(IDX:3)", 1),
        ("gpu:1g.10gb:2(IDX:0,2),gpu:h100:1(IDX:7),nic:2(IDX:0-1)", 3),
        ("gpu(CNT:2),gpumem(CNT:16)", 2),
    ],
)
def test_the_gpus_of_other_nodes(gres, gpus):
    details = "".join(
        f"JobId={job} JobName=x\n   NumNodes=2\n     Nodes={hosts} CPU_IDs=0-1,4 Mem=0 GRES={gres}\n"
        for job, hosts in (("70", "other"), ("7", "n[1-2,5]"))
    )
    assert gpus_by_hosts(details, "7") == [("n[1-2,5]", gpus)]


def test_another_nodes_ray_is_bound_to_no_core(monkeypatch):
    monkeypatch.setenv("SLURM_CPU_BIND", "cores")
    job = SlurmJob(BATCH)
    assert "--cpu-bind=none" in job.srun("n2", 0, ["true"]) and "SLURM_CPU_BIND" not in job.srun_variables()


def test_without_slurms_commands_it_names_the_way_out(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BadInput, match=r"job 7.*--address local"):
        SlurmJob(BATCH).other_nodes()


def test_a_job_does_not_join_a_ray_that_it_did_not_start(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setattr(connect.compat, "started_address", lambda: address)
        assert connect.choose(None, print) == address
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        assert (connect.choose(None, print), connect.choose("auto", print)) == (None, address)
        raylet = ["sh", "-c", "echo; read line", f"--gcs-address={address}"]
        with subprocess.Popen(raylet, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            assert connect.choose(None, print) == address
            monkeypatch.setenv("SLURM_JOB_ID", "8")
            assert connect.choose(None, print) is None


def test_sockets_leave_a_long_tmpdir(tmp_path, monkeypatch):
    short, long = tempfile.gettempdir(), str(tmp_path / ("é" * 40))
    monkeypatch.setenv("RAY_TMPDIR", long)
    monkeypatch.setattr(tempfile, "tempdir", long)
    monkeypatch.setattr(scratch, "USUAL", ("/proc/none", short))
    with scratch.scratch_folder("x-", "s" * 40) as folder:
        assert (str(Path(folder).parent), Path(folder).stat().st_mode & 0o777) == (short, 0o700)
    with pytest.raises(BadInput, match="RAY_TMPDIR"), scratch.scratch_folder("x-", "s" * 90):
        pass
