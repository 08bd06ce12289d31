"""Filling the memory that a call may be handed next with NaN, so that it holds no right answer."""

import importlib
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from orchestrator.outputs import arrays

NAN_BYTE = 0xFF  # in every float type that has a NaN. Integers read as -1


@dataclass(frozen=True)
class Allocation:
    """The memory of an array of torch, numpy or CuPy. The other libraries hand out none that is unwritten."""

    library: str
    size: int
    device: Any
    owner: "weakref.ref[Any]"  # it is dead once the memory is free

    @property
    def is_on_gpu(self) -> bool:
        return self.library == "cupy" or (self.library == "torch" and self.device.type == "cuda")

    def filled_like(self) -> Any:
        library = importlib.import_module(self.library)
        where = {"device": self.device} if self.library == "torch" else {}
        return library.full([self.size], NAN_BYTE, dtype=library.uint8, **where)


def allocations(values: Iterable[Any]) -> dict[int, Allocation]:
    """Return the memory under these arrays, by the id of what owns it."""
    found = {}
    for array in values:
        library = arrays.library_of(array)
        if library == "torch" and str(array.layout) == "torch.strided":
            storage = array.untyped_storage()
            found[id(storage)] = Allocation(library, storage.nbytes(), array.device, weakref.ref(storage))
        elif library in ("numpy", "cupy") and array.shape:
            owner = array if array.base is None else array.base
            if arrays.library_of(owner) == library:  # and not a file or another library's tensor
                found[id(owner)] = Allocation(library, owner.nbytes, None, weakref.ref(owner))
    return found


def poison(earlier: Iterable[Allocation]) -> None:
    """Take, fill and free blocks like those that have been freed. Allocators hand those out next."""
    blocks = [one.filled_like() for one in earlier if one.owner() is None]
    blocks.clear()
