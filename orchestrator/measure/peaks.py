"""Measuring the hardware's peaks, in a process that has imported nothing of the task's.

Every peak is the best of several short runs on constant data. That draws the least power, so the clocks
stay high, and a disturbance spoils only some of the runs.
"""

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module
from time import perf_counter
from typing import Any

from orchestrator.errors import Unsupported
from orchestrator.measure import cuda
from orchestrator.measure.samplers import current_stream
from orchestrator.model.roofline import Peaks

Operation = Callable[[], object]
ROUNDS = 3
LONG_ENOUGH_MS = 2.0  # after a product that takes this long, no larger one is tried
MARGIN = 2
# A CPU may have matrix units that the library does not use, and a sibling thread may have had half the core.
CPU_MARGIN = 32
MIB = 2**20


class Arrays:
    """numpy's or CuPy's arrays."""

    def __init__(self, library: Any, dtypes: list[str]) -> None:
        self.library, self.dtypes = library, dtypes

    def ones(self, size: int) -> Any:
        """Return so many bytes of floats. Unlike zeros, they have pages of their own."""
        return self.library.ones(size // 4, dtype="float32")

    def product(self, dtype: str, n: int) -> Operation:
        a, b = (self.library.zeros((n, n), dtype=dtype) for _ in range(2))
        return partial(self.library.dot, a, b)

    def passes(self, array: Any) -> list[tuple[Operation, int]]:
        """Return ways to go over an array, each with the bytes that it moves. The first reads and writes."""
        return [
            (partial(self.library.negative, array, out=array), 2 * array.nbytes),
            (array.sum, array.nbytes),
            (partial(getattr(array, "fill_", None) or array.fill, 1), array.nbytes),
        ]


class Tensors(Arrays):
    """torch's tensors."""

    def __init__(self, library: Any, device: str) -> None:
        only_gpus = ["tf32", "float8"] if device == "cuda" else []
        super().__init__(library, ["float64", "float32", "float16", "bfloat16", "int8", *only_gpus])
        self._device = device

    def ones(self, size: int) -> Any:
        return self.library.ones(size // 4, device=self._device)

    def product(self, dtype: str, n: int) -> Operation:
        torch = self.library
        torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
        kind = getattr(torch, {"tf32": "float32", "float8": "float8_e4m3fn"}.get(dtype, dtype))
        a, b = (torch.zeros(n, n, dtype=kind, device=self._device) for _ in range(2))
        # The 8-bit kernels need their second matrix by columns.
        if dtype == "float8":
            one = torch.ones((), device=self._device)
            return partial(
                torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16, use_fast_accum=True
            )
        return partial(torch._int_mm if dtype == "int8" else torch.mm, a, b.t())


def measure_peaks(hardware: str, on_gpu: bool, cores: int, libraries: list[str]) -> dict[str, str]:
    """Return `Peaks` as JSON, by the first of the `libraries` that can be used."""
    arrays = first_usable(libraries, on_gpu)
    began = perf_counter()
    peaks = of_gpu(hardware, arrays) if on_gpu else of_cores(hardware, arrays, cores)
    print(f"{peaks}, by {arrays.library.__name__} in {perf_counter() - began:.2f} s")
    return {"peaks": json.dumps(asdict(peaks))}


def first_usable(libraries: list[str], on_gpu: bool) -> Arrays:
    for name in libraries:
        with suppress(ImportError):
            library = import_module(name)
            if name != "torch":
                return Arrays(library, ["float64", "float32", *(["float16"] if on_gpu else [])])
            if not on_gpu or library.cuda.is_available():
                return Tensors(library, "cuda" if on_gpu else "cpu")
    raise Unsupported(f"that needs {' or '.join(libraries)}{' for CUDA' * on_gpu} in the task's environment")


def products(arrays: Arrays, sizes: list[int], best_ms: Callable[[Operation], float]) -> dict[str, float]:
    """Return the TFLOP/s of matrix products, in each dtype that the library and the hardware have."""
    found: dict[str, float] = {}
    for dtype in arrays.dtypes:
        try:
            for n in sizes:
                ms = best_ms(arrays.product(dtype, n))
                found[dtype] = max(found.get(dtype, 0), 2 * n**3 / ms / 1e9)
                if ms > LONG_ENOUGH_MS:
                    break
        except (RuntimeError, AttributeError, TypeError, MemoryError):  # an old card, or an old library
            if dtype == "float32" and dtype not in found:
                raise
    return found


def of_gpu(hardware: str, arrays: Arrays) -> Peaks:
    arrays.ones(MIB)  # makes the context
    driver, stream = cuda.driver(), current_stream()
    if not driver:
        raise Unsupported("the CUDA driver was not found")

    def best_ms(operation: Operation, calls: int = 2) -> float:
        """Time calls that are all queued before the first starts, so that no launch counts."""
        operation()
        times: list[float] = []
        hold_s = 0.001
        while len(times) < ROUNDS:
            driver.synchronize()
            if ms := driver.time_queued(partial(repeat, operation, calls), stream, hold_s):
                times.append(ms / calls)
            elif (hold_s := 2 * hold_s) > 1:
                raise RuntimeError("the GPU's work could not be queued")
        return min(times)

    cache_bytes = driver.attribute(cuda.L2_CACHE_SIZE)
    large = arrays.passes(arrays.ones(max(256 * MIB, 16 * cache_bytes)))
    memory = max(moved / best_ms(operation) / 1e6 for operation, moved in large)
    del large
    small = (arrays.passes(arrays.ones(cache_bytes * eighths // 8))[0] for eighths in (2, 3, 4, 6))
    cache = max(moved / best_ms(operation, 20) / 1e6 for operation, moved in small)
    tflops = products(arrays, [2048, 4096, 8192], best_ms)
    # Half as many bits are up to twice as fast, so the margin grows if the card's narrowest was not measured.
    measured_bits = 8 if "float8" in tflops or "int8" in tflops else 16 if "float16" in tflops else 32
    fewest_bits = 4 if driver.attribute(cuda.COMPUTE_CAPABILITY_MAJOR) >= 10 else 8
    return Peaks(
        hardware, tflops, memory, max(cache, memory), cache_bytes, MARGIN * measured_bits / fewest_bits
    )


def of_cores(hardware: str, arrays: Arrays, cores: int) -> Peaks:
    """Measure one core and multiply, as threads that wait for each other are slow on a busy machine.

    Only the memory is shared, so all cores go over it at once.
    """

    def best_ms(operation: Operation) -> float:
        times = []
        for _ in range(2 * ROUNDS):
            began = perf_counter()
            operation()
            times.append(1e3 * (perf_counter() - began))
        return min(times)

    tflops = products(arrays, [128, 256, 512, 1024], best_ms)
    operation, moved = arrays.passes(arrays.ones(MIB // 4))[0]
    cache = cores * 20 * moved / best_ms(partial(repeat, operation, 20)) / 1e6
    ways = [arrays.passes(arrays.ones(max(16, 256 // cores) * MIB)) for _ in range(cores)]
    with ThreadPoolExecutor(cores) as threads:

        def together(passes: tuple[tuple[Operation, int], ...]) -> None:
            list(threads.map(lambda one: one[0](), passes))

        memory = max(
            cores * way[0][1] / best_ms(partial(together, way)) / 1e6 for way in zip(*ways, strict=True)
        )
    # A trial that is not pinned can use more cores than its share.
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or cores
    of_all = {dtype: cores * rate for dtype, rate in tflops.items()}
    return Peaks(hardware, of_all, memory, max(cache, memory), None, CPU_MARGIN * max(1, usable / cores))


def repeat(operation: Operation, calls: int) -> None:
    for _ in range(calls):
        operation()
