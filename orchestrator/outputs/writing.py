"""Taking a nest of arrays, numbers and text apart, and writing its leaves one piece at a time."""

import array
import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, TypeVar

from orchestrator.model.output import Output
from orchestrator.outputs import arrays
from orchestrator.outputs.saved import BYTES, CONSTANT, PYTHON, TEXT, Leaf, Manifest, Saved

TYPECODES = {"bool": "B", "int64": "q", "float64": "d"}
NUMERIC = ("bool", "int", "uint", "float", "bfloat", "complex")
LEAVES_IN_LAYOUT = 4
WORTH_A_THREAD = 2**18  # values
INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}


class Writer:
    """Digests a value, looks for NaN in it, and writes it to `file` if there is one."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self.leaves: list[Leaf] = []
        self._file, self._offset = file, 0
        self._digests: list[str] = []
        self._fault: str | None = None

    @property
    def digest(self) -> str:
        # Sorted, since the order of a dict's keys does not matter.
        return hashlib.sha256("".join(sorted(self._digests)).encode()).hexdigest()[:32]

    def summary(self) -> Output:
        layouts = [leaf.layout for leaf in self.leaves[:LEAVES_IN_LAYOUT]]
        if len(self.leaves) > LEAVES_IN_LAYOUT:
            layouts.append(f"{len(self.leaves) - LEAVES_IN_LAYOUT} more")
        return Output(self.digest, ", ".join(layouts) or "nothing", self._fault)

    def add(self, value: Any, path: str) -> Any:
        """Write a value, and return its nest for the manifest."""
        if library := arrays.library_of(value):
            return self._add_array(value, library, path)
        if isinstance(value, str):
            return self._add_leaf(path, PYTHON, TEXT, [], [value.encode(errors="surrogatepass")])
        if isinstance(value, bytes | bytearray):
            return self._add_leaf(path, PYTHON, BYTES, [], [value])
        if isinstance(value, Path):
            with value.open("rb") as file:
                return self._add_leaf(path, PYTHON, BYTES, [], iter(partial(file.read, arrays.PIECE), b""))
        if table := as_table(value):
            dtype, shape, rows = table
            return self._add_leaf(path, PYTHON, dtype, shape, packed(rows, dtype))
        if value is None or isinstance(value, int):  # an int that is too large for 64 bits
            return self._add_leaf(path, PYTHON, CONSTANT, [], [repr(value).encode()])
        if container := as_container(value):
            kind, items = container
            return kind, [(key, self.add(item, f"{path}[{key!r}]")) for key, item in items]
        if hasattr(value, "__array__") or isinstance(value, complex):
            import numpy as np

            return self._add_array(np.asarray(value), "numpy", path)
        return self._add_unknown(value, path)

    def _add_unknown(self, value: Any, path: str) -> Any:
        raise TypeError(
            "tensors, arrays, numbers, text and nests of them can be compared with a baseline's, "
            f"but {path} is a {type(value).__name__}"
        )

    def _add_array(self, value: Any, library: str, path: str) -> Any:
        dtype = arrays.dtype_of(value)
        if not dtype.startswith(NUMERIC):
            return self.add(value.tolist(), path)
        return self._add_leaf(path, library, dtype, list(value.shape), arrays.pieces(value, library))

    def _add_leaf(self, path: str, library: str, dtype: str, shape: list[int], pieces: Iterable[Any]) -> int:
        leaf = Leaf(path, library, dtype, shape, self._offset, size=0)
        digest = hashlib.sha256(repr((path, dtype, shape)).encode())
        count = 0
        for piece in digested(pieces, digest):
            if not self._fault and (index := first_nan(piece, leaf)) is not None:
                self._fault = f"{leaf.place(count + index)} is NaN"
            if self._file:
                self._file.write(piece)
            count += len(piece)
            self._offset += memoryview(piece).nbytes
        self._digests.append(digest.hexdigest())
        self.leaves.append(dataclasses.replace(leaf, size=self._offset - leaf.offset))
        return len(self.leaves) - 1


AnyWriter = TypeVar("AnyWriter", bound=Writer)


def write(
    value: Any,
    path: str,
    saved: Saved | None,
    kind: Callable[[IO[bytes] | None], AnyWriter],
    rtol: float | None = None,
    atol: float | None = None,
) -> AnyWriter:
    """Put a value through a new writer of this kind, and return the writer."""
    with saved.data.open("wb") if saved else nullcontext() as file:
        writer = kind(file)
        nest = writer.add(value, path)
    if saved:
        rtol, atol = (None if limit is None else float(limit) for limit in (rtol, atol))
        saved.write_manifest(Manifest(writer.leaves, nest, rtol, atol))
    return writer


def digested(pieces: Iterable[Any], digest: Any) -> Iterator[Any]:
    """Yield the pieces, and add each to `digest`. For a large one, a thread does that meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        for piece in pieces:
            if len(piece) < WORTH_A_THREAD:
                digest.update(piece)
                yield piece
            else:
                done = thread.submit(digest.update, piece)
                yield piece
                done.result()


def first_nan(piece: Any, leaf: Leaf) -> int | None:
    if "float" not in leaf.dtype and "complex" not in leaf.dtype:
        return None
    if leaf.library == PYTHON:
        return next((index for index, number in enumerate(piece) if math.isnan(number)), None)
    if infinity := INFINITY_BITS.get(leaf.dtype):  # numpy is twenty times as slow with these as numbers
        is_nan = piece.view("uint16") & 0x7FFF > infinity
    else:
        is_nan = piece != piece
    return int(is_nan.argmax()) if is_nan.any() else None


def is_plain_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) and not hasattr(value, "_fields")


def as_table(value: Any) -> tuple[str, list[int], list[Sequence[Any]]] | None:
    """Return the dtype, the shape and the rows of a number, or of rectangular lists of numbers."""
    shape: list[int] = []
    rows: list[Sequence[Any]] = [[value]]
    while rows[0] and is_plain_sequence(rows[0][0]):
        rows = [item for row in rows for item in row]
        if not all(is_plain_sequence(row) and len(row) == len(rows[0]) for row in rows):
            return None
        shape.append(len(rows[0]))
    kinds = {kind for row in rows for kind in map(type, row)}
    if not all(issubclass(kind, int | float) for kind in kinds):
        return None
    if any(issubclass(kind, float) for kind in kinds):
        return "float64", shape, rows
    if any(abs(number) >= 2**63 for row in rows for number in row):
        return None
    return "bool" if kinds == {bool} else "int64", shape, rows


def packed(rows: Iterable[Sequence[Any]], dtype: str) -> Iterator[Any]:
    for row in rows:
        for start in range(0, len(row), arrays.PIECE):
            yield array.array(TYPECODES[dtype], row[start : start + arrays.PIECE])


def as_container(value: Any) -> tuple[str, Iterable[tuple[Any, Any]]] | None:
    """Return a container's kind, and its items with their keys."""
    if isinstance(value, Mapping):
        return "dict", [(plain_key(key), item) for key, item in value.items()]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", zip(value._fields, value, strict=True)
    if dataclasses.is_dataclass(value):
        return "fields", [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, SimpleNamespace):
        return "fields", vars(value).items()
    if isinstance(value, set | frozenset):  # their order differs between processes
        return "set", enumerate(sorted(value, key=repr))
    if isinstance(value, Sequence):
        return "tuple" if isinstance(value, tuple) else "list", enumerate(value)
    return None


def plain_key(key: Any) -> Any:
    """Return a dict's key as something that JSON can hold."""
    if arrays.library_of(key):
        key = key.item()
    return key if key is None or type(key) in (str, int, float, bool) else str(key)
