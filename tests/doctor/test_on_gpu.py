"""These need a GPU that nothing else is using."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.local_cluster import LocalCluster
from orchestrator.doctor.software import ASK_TORCH
from orchestrator.slot.gpus import find
from tests.kit import raysweep

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
CONTEXT = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
CONTEXT += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); input()"


def test_the_doctor_agrees_with_nvidia_smi_and_sees_a_process():
    query = ["nvidia-smi", "-i", "0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True).strip().split(", ")
    idle = raysweep("doctor").stdout
    assert (f"GPU 0: {name}" in idle, f"driver {driver}" in idle, "in use" in idle) == (True, True, False)
    assert "can use the GPU, with CUDA" in idle
    with subprocess.Popen(
        [sys.executable, "-c", CONTEXT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        busy = raysweep("doctor")
        other.stdin.write(b"\n")
    assert (busy.returncode, "is in use" in busy.stdout) == (1, True)
    assert "CUDA can open none" in raysweep("doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stdout


def test_asking_torch_does_not_show_as_a_process_on_the_gpu():
    command = [sys.executable, "-u", "-c", f"{ASK_TORCH}; input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as asking:
        assert asking.stdout.readline()
        listed = [gpu.read().processes for gpu in find()]
        asking.stdin.write(b"\n")
    assert listed and not any(listed)


def test_a_worker_reports_its_own_gpu():
    with LocalCluster() as cluster:
        cluster.head(0, 1)
        cluster.worker(1, 1)
        done = raysweep("doctor", "--address", cluster.address, env=os.environ | cluster.env)
    nodes = done.stdout.split("\nNode ")[1:]
    assert nodes, done.stdout
    for node in nodes:
        assert ("GPU 0: " in node, "can use the GPU" in node, "CUDA can open none" in node) == (
            True,
            True,
            False,
        )
