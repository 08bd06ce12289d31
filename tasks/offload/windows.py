"""Tensors over a part of a block's memory."""

from types import SimpleNamespace

import torch


def window(flat: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The part of a block's memory that `like` stands for."""
    if flat.dtype != like.dtype:
        flat = flat.new_empty(0, dtype=like.dtype).set_(flat.untyped_storage())
    view = flat.as_strided(like.shape, like.stride(), like.storage_offset())
    copy_lazy_bits(like, view)
    return view


def seen_from_gpu(pinned: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A GPU tensor over flat, pinned host memory. Kernels read just what they need of it, across the link."""
    layout = {"shape": (pinned.nbytes,), "typestr": "|u1", "data": (pinned.data_ptr(), False), "version": 2}
    owner = SimpleNamespace(__cuda_array_interface__=layout, memory=pinned)
    return torch.as_tensor(owner, device=device).view(pinned.dtype)


def copy_lazy_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    if source.is_conj():
        torch._C._set_conj(target, True)
    if source.is_neg():
        torch._C._set_neg(target, True)
