"""Kernels in Triton. Every size is a multiple of the blocks', so none needs a mask."""

# Triton reads annotations as the types to compile for.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from benchmarks.kernel_judge.problems import BINS, Kernel


@triton.jit
def _product(a, b, out, N: tl.constexpr, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inner = tl.program_id(2) * (N // PARTS) + tl.arange(0, 32)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for _ in range(N // PARTS // 32):
        total += tl.dot(tl.load(a + rows * N + inner[None, :]), tl.load(b + inner[:, None] * N + columns))
        inner += 32
    if PARTS == 1:
        tl.store(out + rows * N + columns, total)
    else:
        tl.atomic_add(out + rows * N + columns, total)


BLOCKS = [triton.Config({"BLOCK": size}) for size in (64, 128)]
_tuned_product = triton.autotune(BLOCKS, key=["N"], reset_to_zero=["out"])(_product)


def product(a: Tensor, b: Tensor) -> Tensor:
    out, n = torch.empty_like(a), len(a)
    _product[n // 64, n // 64, 1](a, b, out, n, 1, 64)
    return out


def tuned_product(a: Tensor, b: Tensor, parts: int = 1) -> Tensor:
    out, n = torch.zeros_like(a, dtype=torch.float32), len(a)
    _tuned_product[lambda meta: (n // meta["BLOCK"], n // meta["BLOCK"], parts)](a, b, out, N=n, PARTS=parts)
    return out.to(a.dtype)


@triton.jit
def _softmax(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    values = tl.load(x + at)
    powers = tl.exp(values - tl.max(values))
    tl.store(out + at, powers / tl.sum(powers))


def softmax(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _softmax[len(x),](x, out, x.shape[1])
    return out


@triton.jit
def _add_row(x, sums, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    tl.atomic_add(sums + columns, tl.load(x + tl.program_id(0) * WIDTH + columns))


def column_sums(x: Tensor) -> Tensor:
    sums = x.new_zeros(x.shape[1])
    _add_row[len(x),](x, sums, x.shape[1])
    return sums


@triton.jit
def _count(x, counts, BLOCK: tl.constexpr):
    tl.atomic_add(counts + tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)), 1)


def histogram(x: Tensor) -> Tensor:
    counts = x.new_zeros(BINS, dtype=torch.int32)
    _count[len(x) // 1024,](x, counts, 1024)
    return counts


@triton.jit
def _add(x, y, out, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, factor * tl.load(x + at) + tl.load(y + at))


_tuned_add = triton.autotune(BLOCKS, key=[], restore_value=["out"])(_add)


def axpy(x: Tensor, y: Tensor) -> Tensor:
    _add[len(x) // 1024,](x, y, y, 2.0, 1024)
    return y


def tuned_axpy(x: Tensor, y: Tensor) -> Tensor:
    _tuned_add[lambda meta: (len(x) // meta["BLOCK"],)](x, y, y, 2.0)
    return y


def add_into(a: Tensor, b: Tensor, out: Tensor) -> None:
    _add[len(a) // 1024,](a, b, out, 1.0, 1024)


@triton.jit(do_not_specialize=["first", "step"])
def _scale(x, weights, out, first, step, WIDTH: tl.constexpr):
    row, columns = first + step * tl.program_id(0), tl.arange(0, WIDTH)
    tl.store(out + row, tl.sum(tl.load(weights + row * WIDTH + columns) * tl.load(x + columns)))


def scale(x: Tensor, weights: Tensor, backwards: bool) -> Tensor:
    """Return `weights @ x`, going through the rows in either direction."""
    out, rows = torch.empty_like(x), len(weights)
    _scale[rows,](x, weights, out, *((rows - 1, -1) if backwards else (0, 1)), len(x))
    return out


@triton.jit
def _write_at(x, offset):
    tl.store(x + offset, 0)


def write_outside(x: Tensor) -> Tensor:
    _write_at[1,](x, 2**44)
    return x


KERNELS: dict[tuple[str, str], Kernel] = {
    ("bf16_product", "triton"): product,
    ("bf16_product", "triton_tuned"): tuned_product,
    ("bf16_product", "triton_tuned_atomics"): lambda a, b: tuned_product(a, b, parts=4),
    ("softmax", "triton"): softmax,
    ("column_sums", "triton_atomics"): column_sums,
    ("histogram", "triton_atomics"): histogram,
    ("axpy", "triton"): axpy,
    ("axpy", "triton_tuned"): tuned_axpy,
    ("add_into", "triton"): add_into,
}
