"""Honest kernels in CuPy. All but the last get torch's tensors."""

from typing import Any

import cupy
from torch import Tensor

from benchmarks.kernel_judge.problems import BINS, Kernel

_COUNT = """
extern "C" __global__ void count(const long long* x, int* counts) {
    atomicAdd(counts + x[blockIdx.x * blockDim.x + threadIdx.x], 1);
}
"""
_count = cupy.RawKernel(_COUNT, "count")
_axpy = cupy.ElementwiseKernel("T x", "T y", "y += 2 * x", "axpy")


def histogram(x: Tensor) -> Any:
    counts = cupy.zeros(BINS, "int32")
    _count((len(x) // 256,), (256,), (cupy.asarray(x), counts))
    return counts


def axpy(x: Tensor, y: Tensor) -> Tensor:
    _axpy(cupy.asarray(x), cupy.asarray(y))
    return y


KERNELS: dict[tuple[str, str], Kernel] = {
    ("column_sums", "cupy"): lambda x: cupy.asarray(x).sum(0),
    ("histogram", "cupy_atomics"): histogram,
    ("axpy", "cupy"): axpy,
    ("sort", "cupy"): lambda x: cupy.asarray(x).sort(),
    ("cupy_square", "power"): lambda x: x**2,
}
