"""Offloading a module's parameters, and bringing them back."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from itertools import chain, pairwise
from typing import Any

import torch
from torch import nn
from typing_extensions import Self

from tasks.offload.layers import Schedule
from tasks.offload.manager import OffloadManager
from tasks.offload.packing import plan_packs
from tasks.offload.tensor import OffloadedTensor, host_copy, offload


class Offloading:
    """What `apply_offload_to_model` did. Leaving a `with` block undoes it."""

    def __init__(self, model: nn.Module, homes: dict[str, torch.device], schedule: Schedule) -> None:
        self._model, self._homes, self._schedule = model, homes, schedule

    def undo(self) -> None:
        """Give the model plain tensors with the current values, each on the device that it came from."""

        def restore(name: str, tensor: torch.Tensor) -> torch.Tensor:
            home = self._homes.get(name, tensor.device)
            if not isinstance(tensor, OffloadedTensor):
                return tensor.to(home)
            with tensor.pool.lock:  # an optimizer may keep it alive
                tensor.pool.evict(tensor.block)
                tensor.block.plain = None
                tensor.pool.replacements += 1
            return host_copy(tensor).to(home)

        self._schedule.remove()
        if self._homes:
            _replace(self._model, restore)
        self._homes = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()


def apply_offload_to_model(
    model: nn.Module, manager: OffloadManager, *, only: str | None = None, prefetch: bool = True
) -> Offloading:
    """Replace the model's parameters by offloaded ones, in place. Build an optimizer after this call.

    The model may start on the CPU. Its buffers and its other parameters move to the manager's device.

    Args:
        only: Offload just the parameters whose names contain this, such as "down_proj" or "layers.1?.mlp".
        prefetch: Load the next layer while one computes. It needs an asynchronous manager.
    """
    if not isinstance(model, nn.Module) or not isinstance(manager, OffloadManager):
        given = f"{type(model).__name__} and {type(manager).__name__}"
        raise TypeError(f"expected a torch.nn.Module and an OffloadManager, not {given}")
    tensors = _tensors(model)
    for name, tensor in tensors.items():
        if isinstance(tensor, OffloadedTensor):
            raise ValueError(f"{name} is already offloaded; undo that first")
        if type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.is_meta or tensor.is_sparse:
            raise ValueError(f"{name} is not a plain, dense tensor with values, so it cannot be offloaded")
    chosen = {_memory(parameter) for parameter in select(model, only)}
    _refuse_partial_overlap(tensors)
    homes = {name: tensor.device for name, tensor in tensors.items()}

    def move(name: str, tensor: torch.Tensor) -> torch.Tensor:
        memory = _memory(tensor)
        if memory in packs:
            return offload(tensor, manager.pool, packs[memory].block, packs[memory].offsets[memory])
        return offload(tensor, manager.pool) if memory in chosen else tensor.to(manager.device)

    packs = plan_packs(model, chosen, _memory, manager.pool)
    tensors.clear()  # so that each original is freed as soon as it has been copied
    _replace(model, move)
    overlaps = prefetch and manager.pool.link.asynchronous
    return Offloading(model, homes, Schedule(model, manager, overlaps))


def select(model: nn.Module, only: str | None) -> list[nn.Parameter]:
    named = dict(model.named_parameters(remove_duplicate=False))
    if not named:
        raise ValueError(f"this {type(model).__name__} has no parameters to offload")
    chosen = {id(p): p for name, p in named.items() if only is None or fnmatchcase(name, f"*{only}*")}
    if not chosen:
        examples = ", ".join(list(named)[:4])
        raise ValueError(f"no parameter's name contains {only!r}; the names are like {examples}")
    return list(chosen.values())


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    kinds = (model.named_parameters, model.named_buffers)
    return dict(chain.from_iterable(kind(remove_duplicate=False) for kind in kinds))


def _memory(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for tied tensors, whether they are one object or two over the same memory."""
    owner = id(tensor.block) if isinstance(tensor, OffloadedTensor) else tensor.untyped_storage()._cdata
    return owner, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _refuse_partial_overlap(tensors: dict[str, torch.Tensor]) -> None:
    """Each would get a copy of its own, and a write to one would no longer reach the other."""
    spans = []
    for name, tensor in {_memory(t): (name, t) for name, t in tensors.items() if t.numel()}.values():
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        if isinstance(tensor, nn.Parameter):
            spans.append((tensor.data_ptr(), tensor.data_ptr() + last * tensor.itemsize, name))
    for (_, end, first), (start, _, second) in pairwise(sorted(spans)):
        if start <= end:
            raise ValueError(f"{first} and {second} are different views of one memory; clone one of them")


def _replace(model: nn.Module, change: Callable[[str, torch.Tensor], torch.Tensor]) -> None:
    """Put `change(name, tensor)` in the place of each parameter and buffer. Tied ones stay tied."""
    places: dict[tuple[Any, ...], dict[int, list[str]]] = {}
    for name, memory, identity in [(name, _memory(t), id(t)) for name, t in _tensors(model).items()]:
        places.setdefault(memory, {}).setdefault(identity, []).append(name)
    with torch.inference_mode(False), torch.no_grad():
        for objects in places.values():
            values = None
            for names in objects.values():
                owners = [(model.get_submodule(n.rpartition(".")[0]), n.rpartition(".")[2]) for n in names]
                old = getattr(*owners[0])
                values = change(names[0], old) if values is None else values
                if values is not old:
                    new = _like(old, values)
                    for module, attribute in owners:
                        setattr(module, attribute, new)


def _like(old: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if not isinstance(old, nn.Parameter):
        return values.detach()
    new = nn.Parameter(values.detach(), old.requires_grad)
    new.grad = None if old.grad is None else old.grad.to(new.device)
    return new
