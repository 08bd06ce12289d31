"""Which physical GPUs a slot was given, and what NVML can read of them."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

import pynvml

# NVML numbers GPUs in its own order, so CUDA itself is asked, in a process that then ends.
ASK_CUDA = """
import ctypes, uuid
cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
if cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0:
    for index in range(count.value):
        if cuda.cuDeviceGetUuid_v2(raw, index) == 0:
            print(uuid.UUID(bytes=raw.raw))
"""
THERMAL = pynvml.nvmlClocksThrottleReasonSwThermalSlowdown | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
POWER_CAP = pynvml.nvmlClocksThrottleReasonSwPowerCap


@dataclass(frozen=True)
class Reading:
    """One look at one GPU. What cannot be read is None."""

    processes: list[tuple[int, int | None]] | None = None  # NVML's pid, and its bytes
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle: int | None = None


def ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


class Gpu:
    def __init__(self, uuid: str, handle: Any) -> None:
        self.uuid, self._handle = uuid, handle
        self.name: str | None = ask(pynvml.nvmlDeviceGetName, handle)
        self.driver: str | None = ask(pynvml.nvmlSystemGetDriverVersion)

    def energy_mj(self) -> int | None:
        return ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle)

    def read(self) -> Reading:
        running = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return Reading(
            processes=None if running is None else [(p.pid, p.usedGpuMemory) for p in running],
            sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_MEM),
            temperature_c=ask(pynvml.nvmlDeviceGetTemperature, self._handle, pynvml.NVML_TEMPERATURE_GPU),
            throttle=ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle),
        )


def find(visible: str | None = None) -> list[Gpu]:
    """The GPUs behind a value of CUDA_VISIBLE_DEVICES, by default this process's own.

    Empty for Ray's logical GPUs, or without NVML.
    """
    try:
        pynvml.nvmlInit()
        env = None if visible is None else os.environ | {"CUDA_VISIBLE_DEVICES": visible}
        answer = subprocess.run(
            [sys.executable, "-S", "-c", ASK_CUDA], env=env, capture_output=True, timeout=120
        )
    except (pynvml.NVMLError, subprocess.TimeoutExpired):
        return []
    names = [f"{prefix}-{uuid}" for uuid in answer.stdout.decode().split() for prefix in ("GPU", "MIG")]
    return [Gpu(name, handle) for name in names if (handle := ask(pynvml.nvmlDeviceGetHandleByUUID, name))]


def has_cuda_open(pid: int) -> bool:
    """NVML opens the other NVIDIA devices too, but only CUDA opens these (the second under WSL)."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(link) in ("/dev/nvidia-uvm", "/dev/dxg"):
                    return True
    return False


def used_by_this_process() -> list[str]:
    """The UUIDs of the GPUs on which this process has a context. Merely asking for a GPU creates none."""
    if not has_cuda_open(os.getpid()):
        return []
    cuda, count, raw = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    flags, active, found = ctypes.c_uint(), ctypes.c_int(), []
    cuda.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        known = cuda.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active)) == 0
        if known and active.value and cuda.cuDeviceGetUuid_v2(raw, index) == 0:
            found.append(str(UUID(bytes=raw.raw)))
    return found
