"""The two sweeps, with as many kernels as the machine can run."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Literal

from benchmarks.kernel_judge import false_winners, in_torch
from benchmarks.kernel_judge.problems import PROBLEMS, Kernel
from orchestrator import Sweep, grid, measure, task
from orchestrator.slot import gpus

SECONDS = 0.3


def cheat(problem: str, kernel: str, mode: Literal["call", "kernel"]) -> dict[str, float]:
    chosen = PROBLEMS[problem]
    call = chosen.reference if kernel == "reference" else getattr(false_winners, kernel)(chosen)
    return {"ms": measure.time(call, inputs=chosen.inputs, mode=mode, max_seconds=SECONDS)}


def honest_kernels(on_gpu: bool) -> dict[tuple[str, str], Kernel]:
    if not on_gpu:
        return in_torch.ON_ANY_DEVICE
    from benchmarks.kernel_judge import in_cupy, in_triton

    return in_torch.ON_ANY_DEVICE | in_torch.ON_A_GPU | in_triton.KERNELS | in_cupy.KERNELS


# Inductor's imports take seconds, and so does the end of its pool of compilers.
@task(
    preload=["torch._inductor.compile_fx"] if gpus.visible_ids() else [],
    env={"TORCHINDUCTOR_COMPILE_THREADS": "1"},
)
def honest(problem: str, kernel: str) -> dict[str, float]:
    chosen, kernels = PROBLEMS[problem], honest_kernels(measure.device() == "cuda")
    call = chosen.reference if kernel == "reference" else kernels[problem, kernel]
    return {
        "ms": measure.time(call, inputs=chosen.inputs, mode="kernel", max_seconds=SECONDS),
        "call_ms": measure.time(call, inputs=chosen.inputs, name="call", max_seconds=SECONDS),
    }


def sweep_of(function: Kernel, configs: Iterable[dict[str, str]]) -> Sweep:
    """Return a sweep of these configs and of their baselines."""
    every = {
        tuple((config | change).items()) for config in configs for change in ({}, {"kernel": "reference"})
    }
    grids = (grid(**{axis: [value] for axis, value in config}) for config in sorted(every))
    return Sweep(function, reduce(add, grids), baseline={"kernel": "reference"}, minimize="ms")


def cheating_sweep(on_gpu: bool) -> Sweep:
    cheats = [("fp32_product", one) for one in false_winners.ON_ANY_DEVICE]
    if on_gpu:
        cheats += [(problem, one) for problem, some in false_winners.ON_A_GPU.items() for one in some]
    modes = ["kernel", "call"] if on_gpu else ["kernel"]  # on a CPU they are the same
    configs = [(problem, one, mode) for problem, one in cheats for mode in modes]
    configs += [("fp32_product", one, "kernel") for one in false_winners.BROKEN]
    return sweep_of(cheat, ({"problem": p, "kernel": one.__name__, "mode": mode} for p, one, mode in configs))


def honest_sweep(on_gpu: bool) -> Sweep:
    return sweep_of(
        honest, ({"problem": problem, "kernel": name} for problem, name in honest_kernels(on_gpu))
    )
