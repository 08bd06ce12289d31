"""The machine around the GPUs: load, memory, disk, clocks, and variables that trials would inherit."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.doctor.finding import Diagnosis

WATCH_S = 0.5
BUSY_SHARE = 0.25
LITTLE_GB = 2
# Each with the values that do no harm, and what the others do.
VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": (("", "0"), "makes every kernel launch wait"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": (("", "0"), "turns off PyTorch's caching allocator"),
    "TORCHDYNAMO_DISABLE": (("", "0"), "turns off torch.compile"),
    "TORCH_COMPILE_DISABLE": (("", "0"), "turns off torch.compile"),
    "TRITON_INTERPRET": (("", "0"), "runs Triton kernels in Python"),
    "NVIDIA_TF32_OVERRIDE": (("",), "overrides the task's choice of TF32"),
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": (("", "0"), "runs fp32 matrix products as TF32"),
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": (("", "100"), "gives a trial only a part of the GPU"),
    "CUDA_INJECTION64_PATH": (("",), "attaches a profiler to every trial"),
    "PYTHONTRACEMALLOC": (("", "0"), "traces every allocation of Python's"),
}


def examine() -> Iterator[Diagnosis]:
    yield from load()
    yield from space()
    yield from clocks(Path("/sys/devices/system/cpu"))
    yield from variables(os.environ)


def load() -> Iterator[Diagnosis]:
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    processes = list(psutil.process_iter(["name", "cpu_percent"]))
    swapped = psutil.swap_memory().sout
    psutil.cpu_percent(percpu=True)
    time.sleep(WATCH_S)
    each = psutil.cpu_percent(percpu=True)
    shares = [each[core] for core in ours if core < len(each)] or each
    busy = sum(shares) / len(shares) / 100
    text = f"{len(ours)} CPU cores, {busy:.0%} busy"
    if busy < BUSY_SHARE:
        yield Diagnosis("ok", text)
    else:
        used = []
        for process in processes:
            with suppress(psutil.Error):
                used.append((process.cpu_percent(), f"{process.info['name']} (pid {process.pid})"))
        culprit = f", most of all with {max(used)[1]}" if used and max(used)[0] > 20 else ""
        yield Diagnosis("warn", text + culprit, "let that work end: it slows kernel launches too")
    if psutil.swap_memory().sout > swapped:
        yield Diagnosis("warn", "The machine is swapping", "free some memory")
    if (battery := psutil.sensors_battery()) and battery.power_plugged is False:
        yield Diagnosis("warn", "The machine runs on its battery, which lowers its clocks", "plug it in")


def space() -> Iterator[Diagnosis]:
    free = {
        "memory": (psutil.virtual_memory().available, "end other programs"),
        "disk here": (shutil.disk_usage(".").free, "free some, or choose another --out"),
        "disk for temporary files": (
            shutil.disk_usage(tempfile.gettempdir()).free,
            "free some, or set TMPDIR",
        ),
    }
    short = {name: found for name, found in free.items() if found[0] < LITTLE_GB * 2**30}
    for name, (size, remedy) in short.items():
        yield Diagnosis("warn", f"Only {size / 2**30:.1f} GiB of {name} is free", remedy)
    if not short:
        yield Diagnosis(
            "ok", "Free: " + ", ".join(f"{n / 2**30:,.0f} GiB of {k}" for k, (n, _) in free.items())
        )


def clocks(cpus: Path) -> Iterator[Diagnosis]:
    governors = set()
    for file in cpus.glob("cpu[0-9]*/cpufreq/scaling_governor"):
        with suppress(OSError):
            governors.add(file.read_text().strip())
    if others := sorted(governors - {"performance"}):
        text = f"The CPU's governor is {others[0]}, so its clock follows the load"
        yield Diagnosis("note", text, "sudo cpupower frequency-set -g performance")


def variables(env: Mapping[str, str]) -> Iterator[Diagnosis]:
    for name, (harmless, effect) in VARIABLES.items():
        if env.get(name, "") not in harmless:
            yield Diagnosis("warn", f"{name}={env[name]} {effect}", f"unset {name}")
