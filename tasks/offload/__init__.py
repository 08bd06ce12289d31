"""Keep tensors in host memory, and compute with them on the GPU. See docs/reference/offload-library.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tasks.offload.graph import GraphedPass
    from tasks.offload.linear import ChunkedOffloadLinear
    from tasks.offload.manager import OffloadManager
    from tasks.offload.model import apply_offload_to_model
    from tasks.offload.tensor import OffloadedTensor

__all__ = [
    "ChunkedOffloadLinear",
    "GraphedPass",
    "OffloadManager",
    "OffloadedTensor",
    "apply_offload_to_model",
]
_MODULES = dict(zip(__all__, ["linear", "graph", "manager", "tensor", "model"], strict=True))


def __getattr__(name: str) -> Any:
    # On first use, because a sweep's driver imports the study below this package, and must not load torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
