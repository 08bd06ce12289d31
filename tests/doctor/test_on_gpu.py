"""These need a GPU that nothing else is using."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.kit import raysweep

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
CONTEXT = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
CONTEXT += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); input()"


def test_the_doctor_agrees_with_nvidia_smi_and_sees_a_process():
    query = ["nvidia-smi", "-i", "0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True).strip().split(", ")
    idle = raysweep("doctor").stdout
    assert (f"GPU 0: {name}" in idle, f"driver {driver}" in idle, "in use" in idle) == (True, True, False)
    with subprocess.Popen(
        [sys.executable, "-c", CONTEXT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        busy = raysweep("doctor")
        other.stdin.write(b"\n")
    assert (busy.returncode, "is in use" in busy.stdout) == (1, True)
    assert "CUDA can open none" in raysweep("doctor", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stdout
