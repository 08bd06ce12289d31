"""The memory behind an offloaded tensor and all of its views."""

import weakref
from collections.abc import Callable
from typing import Any

import torch


class Block:
    def __init__(self, host: torch.Tensor, on_death: Callable[["Ref"], object]) -> None:
        self.arriving: Any = None  # the event that ends a load which no operation has waited for yet
        self.leaving: Any = None  # the event that ends the last write-back
        self.stream: Any = None  # the last to use `gpu`
        self.host = host
        self.gpu: torch.Tensor | None = None
        self.nbytes = host.nbytes
        self.dirty = False
        self.last_use = 0
        self.slices: list[Any] = []  # of a weight that is larger than the pool
        self.ref = weakref.ref(self, on_death)
        hash(self.ref)  # a reference keeps its hash, but cannot work it out once the block is dead

    def __del__(self) -> None:
        self.finish_arriving()

    def finish_arriving(self) -> None:
        """Needed before `gpu` is freed as well as before it is read: a load that is still running would
        overwrite the memory's next owner."""
        if self.arriving is not None:
            self.stream.wait_event(self.arriving)
            self.arriving = None


Ref = weakref.ReferenceType[Block]


def window(flat: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The part of a block's memory that `like` stands for."""
    if flat.dtype != like.dtype:
        flat = flat.new_empty(0, dtype=like.dtype).set_(flat.untyped_storage())
    view = flat.as_strided(like.shape, like.stride(), like.storage_offset())
    copy_lazy_bits(like, view)
    return view


def copy_lazy_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    if source.is_conj():
        torch._C._set_conj(target, True)
    if source.is_neg():
        torch._C._set_neg(target, True)
