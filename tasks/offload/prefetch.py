"""Loading the next layer's weights while this layer computes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torch import nn

from tasks.offload.manager import OffloadManager
from tasks.offload.tensor import OffloadedTensor

_CONTAINERS = (nn.ModuleList, nn.Sequential)


class Prefetcher:
    """It expects the layers in the order of their last call, and at first in that of their definition."""

    def __init__(self, model: nn.Module, manager: OffloadManager) -> None:
        self._manager = manager
        found = {layer: _offloaded(layer, recurse) for layer, recurse in _layers(model)}
        self._weights = {layer: weights for layer, weights in found.items() if weights}
        self._next = dict(pairwise(self._weights))
        self._previous: nn.Module | None = None
        self._hooks = [layer.register_forward_pre_hook(self._enter) for layer in self._weights]
        self._hooks.append(model.register_forward_hook(self._finish, always_call=True))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _enter(self, layer: nn.Module, args: Any) -> None:
        previous, self._previous = self._previous, layer
        if previous is not None:
            self._next[previous] = layer
        coming = self._in_order_of_use(layer)
        if (following := self._next.get(layer)) is not None:
            coming += self._in_order_of_use(following)
        self._manager.prefetch(*coming)

    def _finish(self, model: nn.Module, args: Any, output: Any) -> None:
        previous, self._previous = self._previous, None
        if previous is not None:
            self._next.pop(previous, None)

    def _in_order_of_use(self, layer: nn.Module) -> list[OffloadedTensor]:
        return sorted(self._weights[layer], key=lambda weight: weight.block.last_use)


def _layers(module: nn.Module, listed: bool = False) -> Iterator[tuple[nn.Module, bool]]:
    """Each layer, and whether its submodules belong to it.

    A layer is a member of an innermost list of modules, or else a module with weights of its own.
    """
    whole = listed and not any(isinstance(inner, _CONTAINERS) for inner in module.modules())
    yield module, whole
    for child in () if whole else module.children():
        yield from _layers(child, isinstance(module, _CONTAINERS))


def _offloaded(layer: nn.Module, recurse: bool) -> list[OffloadedTensor]:
    return [weight for weight in layer.parameters(recurse) if isinstance(weight, OffloadedTensor)]
