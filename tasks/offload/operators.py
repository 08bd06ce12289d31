"""What an operator does to its arguments, read once from its schema."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

import torch

# The normalisation operators update these, although their schemas do not say so.
_WRITTEN_UNDECLARED = ("running_mean", "running_var")
_REPLACE_MEMORY = ("aten::set_", "aten::resize_", "aten::resize_as_")


class Kind(Enum):
    COMPUTE = auto()
    VIEW = auto()
    VIEW_OR_COPY = auto()  # reshape, contiguous, to: they come undecomposed only in inference mode
    RESHAPE_IN_PLACE = auto()
    REPLACE_MEMORY = auto()


@dataclass(frozen=True)
class Operator:
    kind: Kind
    written: tuple[tuple[int, str], ...]  # the position and the name of each argument that it changes


@cache
def describe(func: Any) -> Operator:
    written = tuple(
        (position, argument.name)
        for position, argument in enumerate(func._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write) or argument.name in _WRITTEN_UNDECLARED
    )
    return Operator(_kind(func), written)


def _kind(func: Any) -> Kind:
    if func._schema.name in _REPLACE_MEMORY:
        return Kind.REPLACE_MEMORY
    if torch.Tag.inplace_view in func.tags:
        return Kind.RESHAPE_IN_PLACE
    if not func.is_view:
        return Kind.COMPUTE
    composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")
    return Kind.VIEW_OR_COPY if composite else Kind.VIEW
