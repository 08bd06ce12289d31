import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.doctor import gpus, host, software
from orchestrator.slot.gpus import POWER_CAP, THERMAL
from tests.kit import raysweep

IDLE = gpus.State(0, "H100", "GPU-a", 80, [], 0, 30, POWER_CAP, 700, 700, persistent=True, ecc_errors=0)


@pytest.mark.parametrize(
    ("change", "level", "words"),
    [
        ({"pids": [41]}, "warn", "pid 41"),
        ({"busy_percent": 90}, "warn", "90% busy"),
        ({"throttle": THERMAL}, "warn", "heat"),
        ({"temperature_c": 85}, "warn", "85 °C"),
        ({"unexplained_bytes": 2**30}, "warn", "1,024 MiB"),
        ({"throttle": gpus.POWER_BRAKE}, "warn", "power supply"),
        ({"power_limit_w": 300}, "warn", "nvidia-smi -i 0 -pl 700"),
        ({"ecc_errors": 2}, "warn", "memory errors"),
        ({"display": True}, "warn", "display"),
        ({"mig": True}, "note", "MIG"),
        ({"pids": None}, "note", "unnoticed"),
        ({"persistent": False}, "note", "nvidia-smi -pm 1"),
        ({"counts_energy": False}, "note", "null"),
    ],
)
def test_each_state_of_a_gpu_has_one_finding_with_a_remedy(change, level, words):
    (finding,) = gpus.judge(replace(IDLE, **change))
    assert (finding.level, bool(finding.remedy)) == (level, True)
    assert words in finding.text + finding.remedy


def test_only_gpus_that_trials_can_use_are_judged():
    states = [IDLE, replace(IDLE, index=1, uuid="GPU-b", pids=[41])]

    def warnings(usable):
        return [finding.text for finding in gpus.judge_all(states, usable, "") if finding.level == "warn"]

    assert warnings({"GPU-a"}) == []
    assert warnings({"GPU-a", "GPU-b"}) == ["GPU 1 is in use, by pid 41"]
    assert "CUDA can open none" in warnings(set())[0]


def test_a_busy_machine_is_noticed():
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        with subprocess.Popen(spin, stdout=subprocess.PIPE) as spinner:
            spinner.stdout.readline()
            finding = next(host.load())
            spinner.kill()
    finally:
        os.sched_setaffinity(0, before)
    assert (finding.level, "most of all with" in finding.text) == ("warn", True)


def test_the_governor(tmp_path):
    (folder := tmp_path / "cpu0" / "cpufreq").mkdir(parents=True)
    for governor, count in (("performance", 0), ("powersave", 1)):
        (folder / "scaling_governor").write_text(f"{governor}\n")
        assert len(list(host.clocks(tmp_path))) == count


def test_an_extra_includes_those_that_it_names():
    expected = {"torch", "transformers", "kvpress"}
    if sys.version_info >= (3, 13):
        expected.add("standard-pipes")
    assert sorted(wanted.name for wanted in software.requirements("kv")) == sorted(expected)


def test_triton_needs_a_compiler_and_pythons_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(software.sysconfig, "get_path", lambda *names: str(tmp_path))
    assert "Python.h" in software.triton_compiler(has_gpu=True).text
    assert [software.triton_compiler(has_gpu).level for has_gpu in (True, False)] == ["warn", "note"]
    (tmp_path / "Python.h").touch()
    assert software.triton_compiler(has_gpu=True).level == "ok"
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    level, text, remedy = software.triton_compiler(has_gpu=True)
    assert (level, "needs a C compiler," in text, "gcc" in remedy) == ("warn", True, True)


def test_a_torch_that_cannot_open_the_gpu_says_why(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    level, text, remedy = software.torch_on_gpu()
    assert (level, "CUDA build" in remedy) == ("warn", True)
    assert "not compiled with CUDA" in text or "No CUDA GPUs" in text or "no NVIDIA driver" in text


def test_the_command_gives_remedies_and_exits_1_on_a_warning(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = os.environ | {"CUDA_LAUNCH_BLOCKING": "1", "HOME": str(tmp_path), "RAYSWEEP_PADDLE_PYTHON": ""}
    done = raysweep("doctor", "--address", address, env=env)
    assert (done.returncode, done.stderr) == (1, "")
    for words in (
        "Remedy: unset CUDA_LAUNCH_BLOCKING",
        "python -m tasks.cinn.setup",
        "no Ray cluster answers",
    ):
        assert words in done.stdout
