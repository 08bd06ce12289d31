"""On a GPU: short work timed by both modes of `measure.time`, by torch's profiler and by Triton's two timers.

    python benchmarks/kernel_timing.py

The reference is the profiler, which reads CUPTI over a loop of 200 calls. With `inputs=`, that loop draws new
inputs too. Each case runs with a warm L2 cache and with a cold one. Kernel mode must be within 10% or 0.5 µs
of the profiler.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from triton.testing import do_bench, do_bench_cudagraph

from orchestrator import measure
from orchestrator.measure.recorder import recorder

PROFILED_CALLS = 200
CLOSE_SHARE, CLOSE_US = 0.10, 0.5
NOT_TIMED = (
    "FillFunctor<unsigned char>",
    "distribution_elementwise",
)  # emptying the cache, and drawing inputs
Work = Callable[[], object]
Inputs = Callable[[], tuple[Any, ...]]
Case = tuple[Callable[..., object], Inputs]


@dataclass
class Row:
    """One case's times, in microseconds."""

    call: float
    warned: bool
    kernel: float = 0.0
    kernel_cold: float = 0.0
    do_bench: float = 0.0
    graph: float = 0.0
    profiler: float = 0.0
    profiler_cold: float = 0.0
    fresh: dict[bool, float] = field(default_factory=dict)  # with `inputs=`, by whether the cache is cold
    profiler_fresh: dict[bool, float] = field(default_factory=dict)
    call_fresh: float = 0.0


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, dtype=dtype, device="cuda")


def cases() -> dict[str, Case]:
    def pair(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Inputs:
        return lambda: (random(*shape, dtype=dtype), random(*shape, dtype=dtype))

    return {
        "add, 1,024 values": (torch.add, pair(1024)),
        "add, 4M values": (torch.add, pair(4 * 2**20)),
        "matmul 256": (torch.mm, pair(256, 256)),
        "matmul 512": (torch.mm, pair(512, 512)),
        "matmul 512, fp32": (torch.mm, pair(512, 512, dtype=torch.float32)),
        "matmul 1024": (torch.mm, pair(1024, 1024)),
        "matmul 2048": (torch.mm, pair(2048, 2048)),
        "rms_norm, 2048 × 4096": (F.rms_norm, lambda: (random(2048, 4096), [4096], random(4096))),
        "attention, one query on 32 × 2048 × 128": (
            F.scaled_dot_product_attention,
            lambda: (random(1, 32, 1, 128), *pair(1, 32, 2048, 128)()),
        ),
    }


def profiled_us(work: Callable[..., object], cold: bool, inputs: Inputs = tuple) -> float:
    """Return the mean GPU time of a call in a loop, as torch's profiler reads it from CUPTI."""
    cache = torch.empty(
        2 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda"
    )
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(PROFILED_CALLS):
            arguments = inputs()
            if cold:
                cache.fill_(1)
            work(*arguments)
            del arguments
        torch.cuda.synchronize()
    events = [event for event in profiler.key_averages() if not any(name in event.key for name in NOT_TIMED)]
    # Each kernel's mean is used, as the profiler may lose its first few records.
    return sum(event.device_time * round(event.count / PROFILED_CALLS) for event in events)


def call_row(work: Work) -> Row:
    recorder.warnings.clear()
    call = 1e3 * measure.time(work, max_seconds=0.3)
    return Row(call, any('mode="kernel"' in warning for warning in recorder.warnings))


def is_far(us: float, profiled: float) -> bool:
    return abs(us - profiled) > max(CLOSE_SHARE * profiled, CLOSE_US)


def main() -> int:
    works = {name: partial(fn, *inputs()) for name, (fn, inputs) in cases().items()}
    rows = {name: call_row(work) for name, work in works.items()}

    began = time.perf_counter()
    measure.time(works["matmul 512"], mode="kernel")
    first_use_s = time.perf_counter() - began
    for name, row in rows.items():
        row.kernel = 1e3 * measure.time(works[name], mode="kernel", max_seconds=0.3)
        row.kernel_cold = 1e3 * measure.time(works[name], mode="kernel", flush_l2=True, max_seconds=0.3)
        fn, inputs = cases()[name]
        timed = partial(measure.time, fn, inputs=inputs, max_seconds=0.3)
        row.fresh = {cold: 1e3 * timed(mode="kernel", flush_l2=cold) for cold in (True, False)}
        row.call_fresh = 1e3 * timed()
    later_calls = [call_row(works[name]).call / row.call for name, row in rows.items()]
    for name, row in rows.items():
        row.do_bench = 1e3 * do_bench(works[name], return_mode="median")
        row.graph = 1e3 * do_bench_cudagraph(works[name], return_mode="median")
    for name, row in rows.items():  # last, as the profiler slows every later launch
        row.profiler = profiled_us(works[name], cold=False)
        row.profiler_cold = profiled_us(works[name], cold=True)
        fn, inputs = cases()[name]
        row.profiler_fresh = {cold: profiled_us(fn, cold, inputs) for cold in (True, False)}

    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}; microseconds; * has the launch warning"
    )
    print(
        "| case | profiler | kernel | do_bench_cudagraph | call | profiler, cold | kernel, cold | do_bench |"
    )
    missed = []
    for name, row in rows.items():
        warm = f"{row.profiler:.2f} | {row.kernel:.2f} | {row.graph:.2f} | {row.call:.1f}{'*' * row.warned}"
        print(f"| {name} | {warm} | {row.profiler_cold:.2f} | {row.kernel_cold:.2f} | {row.do_bench:.2f} |")
        missed += [name] * is_far(row.kernel, row.profiler)
    print(
        "With inputs=:\n| case | profiler, cold | kernel, cold | call, cold | profiler, warm | kernel, warm |"
    )
    for name, row in rows.items():
        cold, warm = (f"{row.profiler_fresh[one]:.2f} | {row.fresh[one]:.2f}" for one in (True, False))
        print(f"| {name} | {cold} | {row.call_fresh:.1f} | {warm} |")
        for is_cold, state in ((True, "cold"), (False, "warm")):
            missed += [f"{name} (inputs=, {state})"] * is_far(row.fresh[is_cold], row.profiler_fresh[is_cold])
    print(f"The first measurement in kernel mode took {first_use_s:.2f} s.")
    ratios = ", ".join(f"{ratio:.2f}" for ratio in later_calls)
    print(f"Calls timed after kernel mode, relative to before it: {ratios}")
    print(f"Not within {CLOSE_SHARE:.0%} or {CLOSE_US} µs of the profiler: {', '.join(missed) or 'none'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
