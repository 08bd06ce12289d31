"""These need a GPU that nothing else is using."""

import ctypes
import os
import shutil
import subprocess
import sys

import pytest

from orchestrator import load
from orchestrator.slot import gpus, stages
from tests.kit import ROOT, on_a_slot, raysweep, sweep_of, write_sweep

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")

CASES = """
    import torch

    CONTEXT = "import ctypes as c, time; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
    CONTEXT += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); time.sleep(0.6)"

    def case(name: str):
        global kept
        found = {"free_gb": torch.cuda.mem_get_info()[0] / 2**30}
        if name == "hoard":
            kept = torch.empty(4 * 2**30, dtype=torch.uint8, device="cuda")
        if name == "oom":
            torch.empty(2**42, dtype=torch.uint8, device="cuda")
        if name == "child":
            subprocess.run([sys.executable, "-c", CONTEXT], check=True)
        if name == "clocks":
            a, side = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda"), torch.cuda.Stream()
            small = torch.randn(2**21, device="cuda")

            def on_side():
                with torch.cuda.stream(side):
                    a @ a

            found["ms"] = measure.time(lambda: a @ a, name="ms", max_seconds=0.3)
            found["side_ms"] = measure.time(on_side, name="side", max_seconds=0.3)
            found["flushed_ms"] = measure.time(small.sum, flush_l2=True, name="flushed", samples=20)
            with measure.energy() as used, measure.phase("all") as whole:
                for _ in range(600):
                    a @ a
            found |= {"watts": used.joules / whole.ms * 1000, "each_ms": whole.ms / 600}
        return found

    sweep = Sweep(case, grid(name=["first", "hoard", "oom", "child", "clocks"]))
"""


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    events = on_a_slot(sweep_of(tmp_path_factory.mktemp("gpu"), CASES), visible="0")
    return {event.trial.config["name"]: event.trial for event in events}


def test_trials_are_forked_and_nothing_stays_on_the_card(trials):
    assert {trial.columns["trial__start"] for trial in trials.values()} == {"fork"}
    assert trials["oom"].status == "oom"
    assert trials["child"].metrics["free_gb"] == pytest.approx(trials["first"].metrics["free_gb"], abs=0.1)


def test_both_peaks_see_the_allocation(trials):
    columns = trials["hoard"].columns
    assert columns["gpu__framework_peak_gb"] == pytest.approx(4, abs=0.01)
    assert 4 < columns["gpu__memory_peak_gb"] < 5.5
    assert columns["gpu__uuid"].startswith("GPU-")


def test_nvml_describes_the_card():
    card, *_ = gpus.find()
    listed = {gpu.uuid: gpu for gpu in gpus.on_this_machine()}
    assert listed[card.uuid].near_cpus() == card.near_cpus()
    assert gpus.links([card]) is None and card.link_to(card)
    is_managed_by_linux = "GH200" in card.name or "GB200" in card.name
    assert is_managed_by_linux or card.occupancy().unexplained_bytes is not None


def test_our_own_processes_are_no_foreigners(trials):
    assert [trial.columns["gpu__contamination"] for trial in trials.values()] == [None] * 5


def test_device_clocks_see_all_the_work(trials):
    trial = trials["clocks"]
    assert {series["clock"] for series in trial.samples} == {"cuda_event"}
    assert trial.metrics["ms"] == pytest.approx(trial.metrics["each_ms"], rel=0.3)
    assert trial.metrics["side_ms"] == pytest.approx(trial.metrics["ms"], rel=0.3)
    assert trial.metrics["flushed_ms"] < trial.metrics["ms"]
    assert 20 < trial.metrics["watts"] < 1500
    assert all(trial.columns[f"gpu__{name}"] > 0 for name in ("energy_j", "sm_clock_mhz", "temperature_c"))


def test_cuda_on_import_means_spawn(tmp_path):
    body = """
        import ctypes
        if "PYTORCH_NVML_BASED_CUDA_CHECK" in os.environ:  # not in this test's own process
            ctypes.CDLL("libcuda.so.1").cuInit(0)
        def case():
            retain = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain
            return {"code": retain(ctypes.byref(ctypes.c_void_p()), 0)}
        sweep = Sweep(case, grid())
    """
    (event,) = on_a_slot(sweep_of(tmp_path, body), visible="0")
    assert event.trial.columns["trial__spawn_reason"] == "CUDA was initialised on import"
    assert (event.trial.metrics, event.exclusion) == ({"code": 0}, None)


def test_a_resident_foreigner_is_flagged_a_bounded_number_of_times_and_left_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "WAIT_FOR_GPU_S", 0)
    ctypes.CDLL("libcuda.so.1").cuInit(0)  # a driver that has only asked for a GPU must not hide it
    code = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
    code += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); input()"
    sweep = sweep_of(tmp_path, "def case(): return {}\nsweep = Sweep(case, grid())")
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        exclusions = [event.exclusion for event in on_a_slot(sweep, visible="0")]
        assert other.poll() is None
        other.stdin.write(b"\n")
    assert [exclusion.reason for exclusion in exclusions] == ["another process was on the GPU"] * 3
    assert [exclusion.gave_up for exclusion in exclusions] == [False, False, True]


def test_a_driver_that_uses_the_gpu_itself_is_no_foreigner(tmp_path):
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
    try:
        sweep = sweep_of(tmp_path, "def case(): return {}\nsweep = Sweep(case, grid())")
        assert [event.exclusion for event in on_a_slot(sweep, visible="0")] == [None]
    finally:
        cuda.cuDevicePrimaryCtxRelease_v2(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a PID namespace")
def test_in_a_container_a_neighbour_is_seen(tmp_path):
    hold = "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); "
    hold += "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0); print(flush=True); input()"
    inside = f"""
from orchestrator.slot import stages
from tests.kit import on_a_slot, sweep_of
stages.WAIT_FOR_GPU_S = 0
sweep = sweep_of({str(tmp_path)!r}, "def case(): return {{}}\\nsweep = Sweep(case, grid())")
print(on_a_slot(sweep, visible="0")[0].exclusion)
"""
    command = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", inside]
    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        beside = subprocess.check_output(command, cwd=ROOT, text=True)
        other.stdin.write(b"\n")
    assert "was on the GPU" in beside
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "None\n"


def test_a_run_names_kernel_mode_and_that_mode_works_in_a_trial(tmp_path):
    body = """
        import torch

        def matmul(dtype: str):
            a = torch.randn(512, 512, dtype=getattr(torch, dtype), device=measure.device())
            return {mode: measure.time(lambda: a @ a, name=mode, mode=mode) for mode in ("kernel", "call")}
        sweep = Sweep(matmul, grid(dtype=["float32", "bfloat16"]), baseline={"dtype": "float32"},
                      minimize="kernel")
    """
    env = os.environ | {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    done = raysweep("run", write_sweep(tmp_path, body), "--repeats", 3, "--out", tmp_path / "run", env=env)
    assert done.returncode == 0, done.stderr
    assert 'mode="kernel"' in done.stdout and 'mode="kernel"' in done.stderr
    run = load(tmp_path / "run")
    assert set(run.samples["sample__clock"].to_pylist()) == {"cupti", "cuda_event"}
    assert run.trials["trial__excluded"].null_count == run.trials.num_rows == 6
    assert all(row["kernel"] < row["call"] for row in run.rows())
