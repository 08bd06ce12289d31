"""Reading the arrays of numpy, torch, Paddle, JAX and CuPy piece by piece, and building them again."""

import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

PIECE = 2**20  # values that are in memory at once
LIBRARIES = {
    "numpy": "numpy",
    "torch": "torch",
    "paddle": "paddle",
    "cupy": "cupy",
    "jax": "jax",
    "jaxlib": "jax",
}


def library_of(value: object) -> str | None:
    """Return the library that an array belongs to, or None if `value` is no array."""
    if not hasattr(value, "shape") or not hasattr(value, "dtype"):
        return None
    modules = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((LIBRARIES[module] for module in modules if module in LIBRARIES), None)


def dtype_of(array: Any) -> str:
    """Return a name such as "bfloat16", which is the same in every library."""
    return str(getattr(array.dtype, "name", array.dtype)).rpartition(".")[2].lower()


def stored_as(dtype: str) -> str:
    """Return the numpy dtype in which a file holds these values. For bfloat16 that is its bits."""
    if dtype == "bfloat16":
        return "uint16"
    return "float32" if dtype.startswith("float8") else dtype


def slices(shape: Sequence[int]) -> Iterator[tuple[int | slice, ...]]:
    """Return indices that cover an array in row-major order, each with at most PIECE values."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= PIECE)
    step = PIECE // math.prod(shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))


def pieces(array: Any, library: str) -> Iterator[Any]:
    """Return the array's values as flat numpy arrays. No more than one piece is ever copied."""
    if math.prod(array.shape) <= PIECE:
        yield on_host(array, library)
        return
    for index in slices(array.shape):
        yield on_host(array[index], library)


def on_host(piece: Any, library: str) -> Any:
    import numpy as np

    dtype = dtype_of(piece)
    if library == "torch":
        piece = piece.detach().cpu()
        if dtype == "bfloat16":
            piece = piece.view(importlib.import_module("torch").uint16)
        elif stored_as(dtype) != dtype:
            piece = piece.float()
        piece = piece.numpy(force=True)
    elif library == "paddle":  # it gives bfloat16 as bits
        piece = (piece.astype("float32") if dtype.startswith("float8") else piece).numpy()
    elif library == "cupy":
        piece = piece.get()
    values = np.asarray(piece)
    if dtype == "bfloat16":
        values = values.view("uint16")
    return np.ascontiguousarray(values, stored_as(dtype)).reshape(-1)


def as_numbers(stored: Any, dtype: str) -> Any:
    """Return stored values as numbers that numpy can compute with."""
    if dtype != "bfloat16":
        return stored
    bits = stored.reshape(-1).astype("uint32") << 16  # flat, since numpy 1 would widen a lone number
    return bits.view("float32").reshape(stored.shape)


def rebuilt(stored: Any, dtype: str, library: str) -> Any:
    """Return stored values as an array of `library`, on the CPU. CuPy has none, so it gets numpy's."""
    if library == "torch":
        torch = importlib.import_module("torch")
        tensor = torch.from_numpy(stored)
        return tensor.view(torch.bfloat16) if dtype == "bfloat16" else tensor.to(getattr(torch, dtype))
    if library == "paddle":
        paddle = importlib.import_module("paddle")
        return paddle.to_tensor(as_numbers(stored, dtype), place=paddle.CPUPlace()).astype(dtype)
    if library == "jax":
        jax = importlib.import_module("jax")
        return jax.device_put(as_numbers(stored, dtype), jax.devices("cpu")[0]).astype(dtype)
    return as_numbers(stored, dtype)
