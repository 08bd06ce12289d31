"""Real launchers and trial processes, without Ray."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.slot.events import Refusal
from tests.kit import is_running, on_a_slot, sweep_of

ENDINGS = """
    import ctypes, random, threading
    import numpy as np

    seen = []

    def case(name: str):
        seen.append(name)
        print("output of", name)
        if name == "raise":
            raise ValueError("[red]no good")
        if name == "memory":
            bytearray(2**60)
        if name == "cuda_memory":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        if name == "segfault":
            ctypes.string_at(0)
        if name == "exit":
            os._exit(0)
        if name == "sys_exit":
            sys.exit(0)
        if name == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
        if name == "unsupported":
            raise Unsupported("no such kernel here")
        if name == "list":
            return [1, 2]
        if name == "suicide":
            os.kill(os.getpid(), signal.SIGKILL)
        if name == "litter":
            threading.Thread(target=time.sleep, args=(600,)).start()
            os.environ["LEFT"] = "1"
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            return {"child": child.pid}
        if name == "awkward":
            measure.artifact("note.txt").write_text("kept")
            return {"nan": float("nan"), "none": None, "np": np.float32(1.5), "array": np.array([3]),
                    "name": 1, "status": "mine", "a__b": 2, "big": 2**70, 7: True, "nested": {"x": 1},
                    "loss": [3.0, 2.0]}
        return {"seen": len(seen), "left": "LEFT" in os.environ, "threads": threading.active_count(),
                "random": random.random(), "numpy": np.random.rand(), "cores": len(os.sched_getaffinity(0))}

    sweep = Sweep(case, grid(name=["first", "raise", "memory", "cuda_memory", "segfault", "exit", "sys_exit",
                                   "hang", "unsupported", "list", "suicide", "litter", "awkward", "last"]))
"""


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return on_a_slot(sweep_of(tmp_path_factory.mktemp("slot"), ENDINGS), timeout=2)


@pytest.fixture(scope="module")
def last(events):
    return {event.trial.config["name"]: event for event in events}


@pytest.mark.parametrize(
    ("name", "status", "message", "logged"),
    [
        ("raise", "error", "ValueError: [red]no good", "Traceback"),
        ("memory", "oom", "MemoryError", "Traceback"),
        ("cuda_memory", "oom", "CUDA out of memory", "Traceback"),
        ("segfault", "crashed", "SIGSEGV", "string_at"),
        ("exit", "crashed", "exited with status 0", ""),
        ("sys_exit", "error", "SystemExit", ""),
        ("hang", "timeout", "killed after 2 s", "in case"),
        ("unsupported", "unsupported", "no such kernel here", ""),
        ("list", "error", "must return a dict", ""),
        ("suicide", "crashed", "SIGKILL", ""),
    ],
)
def test_a_failure_is_a_row_with_its_message_and_log(last, name, status, message, logged):
    trial, log = last[name].trial, last[name].log.decode()
    assert (trial.status, last[name].exclusion) == (status, None)
    assert message in trial.error
    assert f"output of {name}" in log
    assert logged in log


def test_a_kill_from_outside_is_blamed_on_the_config_only_when_it_repeats(events):
    attempts = [event for event in events if event.trial.config["name"] == "suicide"]
    assert [bool(event.exclusion) for event in attempts] == [True, True, True, False]


def test_nothing_survives_into_the_next_trial(events, last):
    first, final = last["first"].trial.metrics, last["last"].trial.metrics
    assert (final["seen"], final["left"], final["threads"], final["cores"]) == (1, False, 1, 1)
    assert first["random"] != final["random"]
    assert first["numpy"] != final["numpy"]
    assert not is_running(last["litter"].trial.metrics["child"])
    assert len({event.trial.columns["trial__pid"] for event in events}) == len(events)
    assert {event.trial.columns["trial__start"] for event in events} == {"fork"}


def test_awkward_results_become_plain_values(last):
    event = last["awkward"]
    metrics = dict(event.trial.metrics)
    assert math.isnan(metrics.pop("nan"))
    assert metrics == {
        "none": None,
        "np": 1.5,
        "array": 3,
        "metric__name": 1,
        "metric__status": "mine",
        "metric__a__b": 2,
        "big": 2.0**70,
        "7": True,
        "nested.x": 1,
    }
    assert event.trial.samples == [{"name": "loss", "clock": None, "values": [3.0, 2.0]}]
    assert event.artifacts == {"note.txt": b"kept"}


def test_what_cannot_be_read_is_null(last):
    columns = last["first"].trial.columns
    assert [columns[name] for name in ("gpu__energy_j", "gpu__memory_peak_gb", "gpu__uuid")] == [None] * 3
    assert columns["host__memory_peak_gb"] > 0
    assert columns["trial__device"] == "cpu"


def test_a_gigabyte_of_output_keeps_its_two_ends(tmp_path):
    body = """
        def case():
            print("the start")
            for _ in range(1024):
                os.write(1, b"x" * 2**20)
            print("the end")
            return {"x": 1}
        sweep = Sweep(case, grid())
    """
    (event,) = on_a_slot(sweep_of(tmp_path, body))
    assert event.trial.status == "ok"
    assert event.log.startswith(b"the start")
    assert event.log.endswith(b"the end\n")
    assert len(event.log) < 1.1 * 2**20


@pytest.mark.parametrize(
    ("on_import", "reason"),
    [
        ("import threading; threading.Thread(target=time.sleep, args=(5,), daemon=True).start()", "a thread"),
        ("import torch; torch.set_num_threads(2); torch.ones(2**22).exp().sum()", "OpenMP"),
    ],
)
def test_an_unsafe_fork_becomes_a_spawn_and_the_row_says_so(tmp_path, on_import, reason):
    body = f"""
        if "PYTORCH_NVML_BASED_CUDA_CHECK" in os.environ:
            {on_import}
        def case():
            return {{"x": 1}}
        sweep = Sweep(case, grid())
    """
    (event,) = on_a_slot(sweep_of(tmp_path, body))
    assert (event.trial.status, event.trial.columns["trial__start"]) == ("ok", "spawn")
    assert reason in event.trial.columns["trial__spawn_reason"]


def test_axes_choose_the_interpreter_and_what_is_read_at_import(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    body = f"""
        import importlib.util
        AT_IMPORT = os.environ.get("LEVEL")
        @task(env=lambda c: {{"LEVEL": c["level"], "PYTHONPATH": ""}}, python=lambda c: c["python"])
        def case(level: int, python: str | None):
            return {{"read": AT_IMPORT, "has_ray": bool(importlib.util.find_spec("ray"))}}
        pythons = [None, "{tmp_path}/bare/bin/python", "/no/python"]
        sweep = Sweep(case, zipped(level=[1, 2, 3], python=pythons))
    """
    ours, bare, missing = (event.trial for event in on_a_slot(sweep_of(tmp_path, body)))
    assert (ours.metrics["read"], bare.metrics) == ("1", {"read": "2", "has_ray": False})
    assert missing.status == "error"
    assert "/no/python" in missing.error


def test_a_killed_launcher_is_replaced_and_the_trial_runs_again(tmp_path):
    body = f"""
        def case():
            if not os.path.exists("{tmp_path}/once"):
                Path("{tmp_path}/once").touch()
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(60)
            return {{"x": 1}}
        sweep = Sweep(case, grid())
    """
    lost, again = on_a_slot(sweep_of(tmp_path, body))
    assert lost.exclusion.reason == "its launcher died"
    assert not is_running(lost.trial.columns["trial__pid"])
    assert (again.trial.status, again.exclusion) == ("ok", None)


def test_a_failing_prepare_refuses_once(tmp_path):
    body = """
        def fetch(model):
            raise OSError(f"no model {model}")
        @task(prepare=fetch)
        def case(model: str, n: int):
            return {}
        sweep = Sweep(case, grid(model="absent", n=[1, 2, 3]))
    """
    assert on_a_slot(sweep_of(tmp_path, body)) == [
        Refusal("here", "OSError: no model absent", bad_input=True)
    ]


def test_secrets_reach_the_trial_and_never_leave_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_" + "s3cr3t" * 4)
    body = """
        def case(fail: bool):
            token = os.environ["HF_TOKEN"]
            print(token)
            measure.artifact("env.txt").write_text(token)
            if fail:
                raise ValueError(token)
            return {"token": token, "length": len(token)}
        sweep = Sweep(case, grid(fail=[False, True]))
    """
    events = on_a_slot(sweep_of(tmp_path, body))
    assert events[0].trial.metrics["length"] == len(secret)
    assert secret not in repr(events)


def test_the_kernels_oom_kill_is_oom(tmp_path):
    group = Path("/sys/fs/cgroup/memory", f"raysweep-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / "memory.limit_in_bytes").write_text(str(100 * 2**20))
    except OSError:
        pytest.skip("needs a memory cgroup of its own")
    body = f"""
        def case():
            Path("{group}/cgroup.procs").write_text(str(os.getpid()))
            return {{"n": len(b"x" * 2**30)}}
        sweep = Sweep(case, grid())
    """
    try:
        (event,) = on_a_slot(sweep_of(tmp_path, body))
    finally:
        group.rmdir()
    assert (event.trial.status, event.trial.error) == ("oom", "killed by the kernel: out of host memory")


def test_a_node_without_the_interpreter_names_the_setup_command(tmp_path):
    body = '@task(python="/no/python", setup="make env")\ndef case(): ...\nsweep = Sweep(case, grid())'
    (refusal,) = on_a_slot(sweep_of(tmp_path, body))
    assert refusal.bad_input
    assert refusal.reason.endswith("run: make env")
