"""Which physical GPUs a slot was given, and what NVML can read of them."""

import ctypes
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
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
# The card's own emergency brake, which cuts its clocks by half or more.
POWER_BRAKE = pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown | pynvml.nvmlClocksThrottleReasonHwSlowdown
MPS_SERVER = "nvidia-cuda-mps-server"
IDLE_DISPLAY_BYTES = 32 * 2**20  # an X server keeps about 4 MiB on each GPU on which it draws nothing
WSL_DEVICE = "/dev/dxg"
MOST_CPUS = 4096
# The widest step on the way between two GPUs that no NVLink joins. Levels that perform alike share a name.
PCIE_LINKS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "a PCIe switch",
    pynvml.NVML_TOPOLOGY_SINGLE: "a PCIe switch",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "a PCIe switch",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PCIe through one CPU",
    pynvml.NVML_TOPOLOGY_NODE: "PCIe through one CPU",
    pynvml.NVML_TOPOLOGY_SYSTEM: "PCIe across NUMA nodes",
}


@dataclass(frozen=True)
class GpuReading:
    """One look at one GPU. What cannot be read is None."""

    processes: list[tuple[int, int | None]] | None = None  # NVML's pid, and its bytes
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle: int | None = None


@dataclass(frozen=True)
class Occupancy:
    """Signs of processes that NVML does not list, such as those of another container. None if unknown."""

    busy_percent: int | None = None  # over the last sixth of a second to a second
    unexplained_bytes: int | None = None  # in use, but by no listed process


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
        cuda = ask(pynvml.nvmlSystemGetCudaDriverVersion)  # the newest that the driver runs: 12080 is 12.8
        self.cuda = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None
        # On GH200 and GB200, Linux manages the GPU's memory. It keeps pages there after their process has
        # ended, and its file cache too. Drivers from before the query was added serve only the GH200.
        node = ask(pynvml.nvmlDeviceGetNumaNodeId, handle)
        self._is_numa_node = "GH200" in (self.name or "") if node is None else node >= 0

    def energy_mj(self) -> int | None:
        return ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self._handle)

    def read(self) -> GpuReading:
        return GpuReading(
            processes=self._working_processes(),
            sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_MEM),
            temperature_c=ask(pynvml.nvmlDeviceGetTemperature, self._handle, pynvml.NVML_TEMPERATURE_GPU),
            throttle=ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle),
        )

    def occupancy(self) -> Occupancy:
        rates = ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return Occupancy(rates.gpu if rates else None, self._unexplained_bytes())

    def near_cpus(self) -> set[int]:
        """Return the CPUs on this GPU's NUMA node. Empty if NVML cannot tell."""
        words = ask(pynvml.nvmlDeviceGetCpuAffinity, self._handle, MOST_CPUS // 64) or ()
        mask = sum(word << (64 * index) for index, word in enumerate(words))
        return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}

    def link_to(self, other: "Gpu") -> str:
        """Return what joins this GPU to another."""
        pair = self._handle, other._handle
        status = ask(pynvml.nvmlDeviceGetP2PStatus, *pair, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        # The status stays good when a GPU's links are down.
        if status == pynvml.NVML_P2P_STATUS_OK and self._nvlinks and other._nvlinks:
            address = ask(pynvml.nvmlDeviceGetPciInfo, other._handle)
            direct = self._nvlinks.count(address.busId) if address else 0
            return f"NVLink x{direct}" if direct else "NVLink"
        return PCIE_LINKS.get(ask(pynvml.nvmlDeviceGetTopologyCommonAncestor, *pair), "an unknown link")

    @cached_property
    def _nvlinks(self) -> list[str | None]:
        """The PCI address at the far end of each NVLink that is up. A switch may have none."""
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        up = [link for link in links if ask(pynvml.nvmlDeviceGetNvLinkState, self._handle, link)]
        ends = [ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, self._handle, link) for link in up]
        return [end.busId if end else None for end in ends]

    def _listed(self, query: Callable[..., Any]) -> dict[int, int | None] | None:
        """Return the bytes of each process in one of NVML's lists, by pid."""
        processes = ask(query, self._handle)
        return None if processes is None else {p.pid: p.usedGpuMemory for p in processes}

    def _working_processes(self) -> list[tuple[int, int | None]] | None:
        """Return the compute, graphics and MPS processes, without an MPS server or an idle X server."""
        compute = self._listed(pynvml.nvmlDeviceGetComputeRunningProcesses)
        if compute is None:
            return None
        graphics = self._listed(pynvml.nvmlDeviceGetGraphicsRunningProcesses) or {}
        drawing = {pid: size for pid, size in graphics.items() if size is None or size > IDLE_DISPLAY_BYTES}
        clients = self._listed(pynvml.nvmlDeviceGetMPSComputeRunningProcesses) or {}
        return [(pid, size) for pid, size in (drawing | clients | compute).items() if not is_mps_server(pid)]

    def _unexplained_bytes(self) -> int | None:
        if self._is_numa_node:
            return None
        # The second version of this call leaves out what the driver reserves.
        memory = ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
        compute = self._listed(pynvml.nvmlDeviceGetComputeRunningProcesses)
        if memory is None or compute is None or os.path.exists(WSL_DEVICE):  # there Windows always holds some
            return None
        graphics = self._listed(pynvml.nvmlDeviceGetGraphicsRunningProcesses) or {}
        clients = self._listed(pynvml.nvmlDeviceGetMPSComputeRunningProcesses) or {}
        sizes = (graphics | clients | compute).values()
        if None in sizes:
            return None
        return max(0, memory.used - sum(size or 0 for size in sizes))


def links(gpus: Sequence[Gpu]) -> str | None:
    """Return how these GPUs are joined, in words that are equal for sets that are joined alike."""
    counts = Counter(one.link_to(other) for one, other in combinations(gpus, 2))
    if len(counts) < 2:
        return next(iter(counts), None)
    return ", ".join(f"{count} by {link}" for link, count in sorted(counts.items()))


def on_this_machine() -> list[Gpu]:
    """Return every GPU that NVML lists here, whichever slot has it."""
    count = ask(pynvml.nvmlDeviceGetCount) or 0
    handles = [ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
    return [Gpu(ask(pynvml.nvmlDeviceGetUUID, handle), handle) for handle in handles if handle]


def is_mps_server(pid: int) -> bool:
    try:
        return MPS_SERVER in pynvml.nvmlSystemGetProcessName(pid)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return False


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
                if os.readlink(link) in ("/dev/nvidia-uvm", WSL_DEVICE):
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


def visible_ids() -> list[str]:
    """Return the names by which Ray will know this machine's GPUs. It opens no CUDA context."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [str(index) for index in range(count)] if chosen is None else list(filter(None, chosen.split(",")))
