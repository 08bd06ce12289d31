"""These need a GPU that nothing else is using. They compare methods, and set no target of speed."""

import json
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import pytest

from tests.kit import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")


@cache
def results(framework):
    if not find_spec(framework):
        pytest.skip(f"needs {framework}")
    command = [sys.executable, "-m", "tests.measure.on_gpu", framework]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def us(name, framework="torch"):
    return results(framework)[name]["us"]


@pytest.mark.parametrize(
    ("framework", "case"),
    [
        ("torch", "small"),
        ("torch", "twenty"),
        ("torch", "small waiting"),
        ("torch", "triton"),
        ("cupy", "small"),
        ("jax", "small"),
    ],
)
def test_short_work_is_warned_of_and_kernel_mode_leaves_the_launch_out(framework, case):
    call, kernel = results(framework)[f"{case} call"], results(framework)[f"{case} kernel"]
    assert (call["warned"], kernel["warned"], kernel["method"]) == (True, False, "cupti")
    assert 0.3 < kernel["us"] < call["us"] / 2


def test_fixed_counts_get_the_warning_too():
    assert results("torch")["small fixed"]["warned"]


@pytest.mark.parametrize(
    ("framework", "case"),
    [("torch", "large"), ("torch", "side"), ("torch", "large waiting"), ("jax", "large")],
)
def test_the_modes_agree_on_long_work(framework, case):
    assert not results(framework)[f"{case} call"]["warned"]
    assert us(f"{case} kernel", framework) == pytest.approx(us(f"{case} call", framework), rel=0.35)


def test_every_kernel_of_a_call_counts():
    assert us("twenty kernel") == pytest.approx(20 * us("small kernel"), rel=0.3)
    assert us("graph kernel") == pytest.approx(20 * us("small kernel"), rel=0.3)
    assert us("many") == pytest.approx(10_000 * us("small kernel"), rel=0.3)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_cold_cache_is_slower(framework):
    assert us("cold", framework) > 1.05 * us("warm", framework)


def test_the_flush_is_not_timed():
    assert us("small cold") < 3 * us("small kernel")


def test_work_on_the_host_is_no_launch_and_no_kernel():
    assert not results("torch")["host call"]["warned"]
    assert "does no GPU work" in results("torch")["host kernel"]["error"]


def test_kernel_mode_and_torchs_profiler_leave_each_other_working():
    under = results("torch")["under profiler"]
    assert (under["method"], under["warned"]) == ("cuda_event", True)
    for name in ("profiled", "after profiler", "profiled again"):
        assert us(name) == pytest.approx(us("large kernel"), rel=0.2)


def test_a_nest_of_jax_arrays_is_waited_for():
    assert us("nest", "jax") == pytest.approx(us("large call", "jax"), rel=0.2)
