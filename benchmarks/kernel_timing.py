"""On a GPU: short work timed by both modes of `measure.time`, by torch's profiler and by Triton's two timers.

python benchmarks/kernel_timing.py
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from triton.testing import do_bench, do_bench_cudagraph

from orchestrator import measure
from orchestrator.measure.recorder import recorder

PROFILED_CALLS = 200
CLOSE_SHARE, CLOSE_US = 0.10, 0.5
Work = Callable[[], object]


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


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(*shape, dtype=dtype, device="cuda")


def add(size: int) -> Work:
    a, b = random(size), random(size)
    return lambda: a + b


def matmul(size: int, dtype: torch.dtype = torch.bfloat16) -> Work:
    a, b = random(size, size, dtype=dtype), random(size, size, dtype=dtype)
    return lambda: a @ b


def cases() -> dict[str, Work]:
    rows, weight = random(2048, 4096), random(4096)
    query, keys, values = random(1, 32, 1, 128), random(1, 32, 2048, 128), random(1, 32, 2048, 128)
    return {
        "add, 1,024 values": add(1024),
        "add, 4M values": add(4 * 2**20),
        "matmul 256": matmul(256),
        "matmul 512": matmul(512),
        "matmul 512, fp32": matmul(512, torch.float32),
        "matmul 1024": matmul(1024),
        "matmul 2048": matmul(2048),
        "rms_norm, 2048 × 4096": lambda: F.rms_norm(rows, [4096], weight),
        "attention, one query on 32 × 2048 × 128": lambda: F.scaled_dot_product_attention(
            query, keys, values
        ),
    }


def profiled_us(work: Work, cold: bool) -> float:
    """Return the mean GPU time of a call in a loop, as torch's profiler reads it from CUPTI."""
    cache = torch.empty(
        2 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda"
    )
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(PROFILED_CALLS):
            if cold:
                cache.fill_(1)
            work()
        torch.cuda.synchronize()
    events = [event for event in profiler.key_averages() if "FillFunctor<unsigned char>" not in event.key]
    # Each kernel's mean is used, as the profiler may lose its first few records.
    return sum(event.device_time * round(event.count / PROFILED_CALLS) for event in events)


def call_row(work: Work) -> Row:
    recorder.warnings.clear()
    call = 1e3 * measure.time(work, max_seconds=0.3)
    return Row(call, any('mode="kernel"' in warning for warning in recorder.warnings))


def main() -> int:
    works = cases()
    rows = {name: call_row(work) for name, work in works.items()}

    began = time.perf_counter()
    measure.time(works["matmul 512"], mode="kernel")
    first_use_s = time.perf_counter() - began
    for name, row in rows.items():
        row.kernel = 1e3 * measure.time(works[name], mode="kernel", max_seconds=0.3)
        row.kernel_cold = 1e3 * measure.time(works[name], mode="kernel", flush_l2=True, max_seconds=0.3)
    later_calls = [call_row(works[name]).call / row.call for name, row in rows.items()]
    for name, row in rows.items():
        row.do_bench = 1e3 * do_bench(works[name], return_mode="median")
        row.graph = 1e3 * do_bench_cudagraph(works[name], return_mode="median")
    for name, row in rows.items():  # last, as the profiler slows every later launch
        row.profiler = profiled_us(works[name], cold=False)
        row.profiler_cold = profiled_us(works[name], cold=True)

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
        if abs(row.kernel - row.profiler) > max(CLOSE_SHARE * row.profiler, CLOSE_US):
            missed.append(name)
    print(f"The first measurement in kernel mode took {first_use_s:.2f} s.")
    ratios = ", ".join(f"{ratio:.2f}" for ratio in later_calls)
    print(f"Calls timed after kernel mode, relative to before it: {ratios}")
    print(f"Not within {CLOSE_SHARE:.0%} or {CLOSE_US} µs of the profiler: {', '.join(missed) or 'none'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
