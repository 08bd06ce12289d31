"""The GPUs of this machine, as NVML and CUDA see them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pynvml

from orchestrator.doctor.finding import Diagnosis
from orchestrator.slot import gpus
from orchestrator.slot.gpus import POWER_BRAKE, THERMAL, ask
from orchestrator.slot.telemetry import BUSY_PERCENT, UNEXPLAINED_BYTES

HOT_C = 75


@dataclass(frozen=True)
class State:
    """What NVML cannot read is None."""

    index: int
    name: str
    uuid: str | None = None
    memory_gb: float | None = None
    pids: list[int] | None = field(default_factory=list)
    busy_percent: int | None = None
    temperature_c: int | None = None
    throttle: int | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    counts_energy: bool = True
    persistent: bool | None = None
    mig: bool = False
    display: bool = False
    ecc_errors: int | None = None
    unexplained_bytes: int | None = None


def examine(usable: set[str]) -> Iterator[Diagnosis]:
    """`usable` holds the UUIDs that CUDA can open. The other GPUs cannot disturb a trial."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if any(Path("/dev").glob("nvidia[0-9]*")):
            remedy = "reinstall the driver and reboot; start a container with NVIDIA_DRIVER_CAPABILITIES=all"
            yield Diagnosis("warn", f"There is an NVIDIA device, but NVML fails: {error}", remedy)
        else:
            remedy = "run the studies with --quick, or use a machine with an NVIDIA GPU and its driver"
            yield Diagnosis("note", "No NVIDIA GPU and no NVML: trials run on the CPU", remedy)
        return
    yield Diagnosis("ok", f"NVML works, with driver {ask(pynvml.nvmlSystemGetDriverVersion)}")
    states = []
    for index in range(count):
        if (state := read(index)) is None:
            yield Diagnosis(
                "warn", f"GPU {index} does not answer", "look for Xid errors in `dmesg`, and reboot"
            )
        else:
            states.append(state)
    yield from judge_all(states, usable, os.environ.get("CUDA_VISIBLE_DEVICES"))


def read(index: int) -> State | None:
    if not (handle := ask(pynvml.nvmlDeviceGetHandleByIndex, index)):
        return None
    gpu = gpus.Gpu(ask(pynvml.nvmlDeviceGetUUID, handle), handle)
    now, memory = gpu.read(), ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    occupancy = gpu.occupancy()
    limit = ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    default = ask(pynvml.nvmlDeviceGetPowerManagementDefaultLimit, handle)
    persistent = ask(pynvml.nvmlDeviceGetPersistenceMode, handle)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    return State(
        index=index,
        name=gpu.name or "unknown model",
        uuid=gpu.uuid,
        memory_gb=memory.total / 2**30 if memory else None,
        pids=None if now.processes is None else [pid for pid, _ in now.processes],
        busy_percent=occupancy.busy_percent,
        unexplained_bytes=occupancy.unexplained_bytes,
        temperature_c=now.temperature_c,
        throttle=now.throttle,
        power_limit_w=limit and limit / 1000,
        default_power_limit_w=default and default / 1000,
        counts_energy=gpu.energy_mj() is not None,
        persistent=None if persistent is None else bool(persistent),
        mig=bool((ask(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]),
        display=bool(ask(pynvml.nvmlDeviceGetDisplayActive, handle)),
        ecc_errors=ask(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected),
    )


def judge_all(states: Sequence[State], usable: set[str], visible: str | None) -> Iterator[Diagnosis]:
    if states and not usable:
        text = "CUDA can open none of the GPUs"
        if visible is None:
            yield Diagnosis("warn", text, "check that libcuda.so.1 is installed, and matches the driver")
        else:
            yield Diagnosis("warn", f"{text}, with CUDA_VISIBLE_DEVICES={visible!r}", "unset it")
    ours = [state for state in states if state.uuid in usable or (state.mig and usable)]
    for state in states:
        size = f", {state.memory_gb:.0f} GiB" if state.memory_gb else ""
        if state in ours:
            yield Diagnosis("ok", f"GPU {state.index}: {state.name}{size}")
            yield from judge(state)
        elif usable:
            yield Diagnosis("ok", f"GPU {state.index}: {state.name}{size}, hidden by CUDA_VISIBLE_DEVICES")
    if len(models := sorted({state.name for state in ours})) > 1:
        text = f"This machine has several models of GPU, and a run uses one: {', '.join(models)}"
        yield Diagnosis("note", text, "choose it with CUDA_VISIBLE_DEVICES")


def judge(state: State) -> Iterator[Diagnosis]:
    gpu, elsewhere = f"GPU {state.index}", "or leave this GPU out with CUDA_VISIBLE_DEVICES"
    if state.pids:
        pids = ", ".join(map(str, state.pids))
        yield Diagnosis("warn", f"{gpu} is in use, by pid {pids}", f"let that work end, {elsewhere}")
    elif (state.busy_percent or 0) >= BUSY_PERCENT:
        text = f"{gpu} is {state.busy_percent}% busy with work that NVML does not list here"
        yield Diagnosis("warn", text, f"run `nvidia-smi` on the host to find it, {elsewhere}")
    elif (state.unexplained_bytes or 0) > UNEXPLAINED_BYTES:
        text = (
            f"{gpu} holds {(state.unexplained_bytes or 0) >> 20:,} MiB for work that NVML does not list here"
        )
        yield Diagnosis("warn", text, f"run `nvidia-smi` on the host to find it, {elsewhere}")
    if state.pids is None:
        text = f"NVML cannot list the processes on {gpu}, so a foreign one would go unnoticed"
        yield Diagnosis("note", text, "make sure yourself that nothing else uses it")
    if (state.throttle or 0) & THERMAL:
        yield Diagnosis("warn", f"{gpu} is throttling for heat", "let it cool, and check its fans")
    elif (state.temperature_c or 0) >= HOT_C and not state.pids:
        yield Diagnosis("warn", f"{gpu} is at {state.temperature_c} °C while idle", "let it cool")
    if (state.throttle or 0) & POWER_BRAKE and not (state.throttle or 0) & THERMAL:
        yield Diagnosis("warn", f"The power supply is braking {gpu}", "check its cables and the supply")
    limit, default = state.power_limit_w, state.default_power_limit_w
    if limit and default and limit < default:
        text = f"{gpu} is limited to {limit:.0f} W, and its default is {default:.0f} W"
        yield Diagnosis("warn", text, f"sudo nvidia-smi -i {state.index} -pl {default:.0f}")
    if state.ecc_errors:
        text = f"{gpu} has had {state.ecc_errors} uncorrected memory errors"
        yield Diagnosis("warn", text, f"have it reset or replaced, {elsewhere}")
    if state.display:
        yield Diagnosis("warn", f"{gpu} drives a display", f"run without a desktop, {elsewhere}")
    if state.mig:
        text = f"{gpu} is split with MIG, and its slices share power and clocks"
        yield Diagnosis("note", text, "measure on a whole GPU, unless you will deploy on a slice")
    if state.persistent is False:
        text = f"{gpu} is not in persistence mode, so each trial starts more slowly"
        yield Diagnosis("note", text, "sudo nvidia-smi -pm 1")
    if not state.counts_energy:
        yield Diagnosis(
            "note", f"{gpu} has no energy counter, so joules will be null", "use a Volta or newer"
        )
