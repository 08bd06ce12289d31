"""Real compilers on a GPU: each fills the cache that raysweep watches, and moves it under --cold."""

import os
import shutil
from contextlib import closing
from importlib.util import find_spec

import pytest

from orchestrator.model.compile_caches import CACHE, DEFAULTS
from orchestrator.model.status import Status
from orchestrator.slot import gpus
from orchestrator.slot.events import Finished
from tests.kit import Bench, sweep_of

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")

# Each has the module that it needs, its cache's variable, its imports, and a function that compiles.
COMPILERS = {
    "triton": (
        "triton",
        "TRITON_CACHE_DIR",
        """
import torch, triton, triton.language as tl
@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 16), 3.0)
def work():
    fill[(1,)](torch.empty(16, device="cuda"))
""",
    ),
    "inductor": (
        "triton",
        "TORCHINDUCTOR_CACHE_DIR",
        """
import torch
def work():
    torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device="cuda"))
""",
    ),
    "jax": (
        "jax",
        "JAX_COMPILATION_CACHE_DIR",
        """
def work():
    import jax
    jax.jit(lambda x: x * 2 + 1)(jax.numpy.ones(8)).block_until_ready()
""",
    ),
    "cupy": (
        "cupy",
        "CUPY_CACHE_DIR",
        """
def work():
    import cupy
    (cupy.arange(8) * 3).get()
""",
    ),
    "ptx": (
        "ctypes",
        "CUDA_CACHE_PATH",
        """
import ctypes as c
PTX = b".version 7.0\\n.target sm_70\\n.address_size 64\\n.visible .entry nothing() { ret; }\\n"
def work():
    cuda, context, module, kernel = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p(), c.c_void_p()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context) and not cuda.cuModuleLoadData(c.byref(module), PTX)
    assert not cuda.cuModuleGetFunction(c.byref(kernel), module, b"nothing")
""",
    ),
}
JOB = """
from orchestrator.model.compile_caches import chosen, usual
def files():
    folder = (usual(os.environ) | chosen(os.environ, "/"))[{variable!r}]
    return sum(path.is_file() for path in Path(folder).rglob("*"))
def job():
    before = files()
    work()
    return {{"before": before, "after": files()}}
sweep = Sweep(job, grid())
"""


def trials(sweep, **options):
    with closing(Bench(sweep, gpus.visible_ids()[0], 4, keep_contaminated=True, **options)) as bench:
        events = [event for event in bench.run() if isinstance(event, Finished)]
    assert [event.trial.error for event in events if event.trial.status is not Status.OK] == []
    return [event.trial for event in events]


@pytest.mark.parametrize("name", COMPILERS)
def test_a_compiler_is_warmed_up_once_and_is_cold_on_request(tmp_path, monkeypatch, name):
    module, variable, code = COMPILERS[name]
    if not find_spec(module):
        pytest.skip(f"needs {module}")
    for unset in (*DEFAULTS, "TRITON_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(unset, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOGNAME", f"{name}{os.getpid()}")  # which names Inductor's folder
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if name == "jax":
        monkeypatch.setenv(variable, str(tmp_path / "jax-cache"))
    sweep = sweep_of(tmp_path, code + JOB.format(variable=variable))

    warm_up, warm = trials(sweep)
    assert warm_up.columns[CACHE] == "warm-up" and warm_up.metrics["after"] > warm_up.metrics["before"]
    assert warm.columns.get(CACHE) in ("warm", None)
    [cold] = trials(sweep, cold=True)
    assert cold.metrics["before"] == 0 < cold.metrics["after"]
