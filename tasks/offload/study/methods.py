"""Each way of running a workload, with the peak that it should reach."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from tasks.common.graph import HostWaits
from tasks.offload.graph import GraphedPass
from tasks.offload.linear import ChunkedOffloadLinear
from tasks.offload.manager import OffloadManager
from tasks.offload.model import apply_offload_to_model, select
from tasks.offload.study.config import Config
from tasks.offload.workspace import workspace_bytes


@dataclass(frozen=True)
class Method:
    run: Callable[[torch.Tensor], torch.Tensor]
    predicted_bytes: int | None
    manager: OffloadManager | None = None
    graph: GraphedPass | None = None

    def graphed(self, inputs: torch.Tensor) -> "Method":
        """Return it as a CUDA graph over `inputs`, or as it is if no graph can hold its pass."""
        assert isinstance(self.run, torch.nn.Module)
        try:
            graph = GraphedPass(self.run, inputs)
        except HostWaits:
            return self
        return replace(self, run=lambda _: graph(), graph=graph)

    def with_peak(self, inputs: torch.Tensor, device: str) -> tuple[torch.Tensor, int | None]:
        """Run a pass, and return its output and the most GPU memory that it held, with its graph's."""
        if device != "cuda":
            return self.run(inputs), None
        torch.cuda.reset_peak_memory_stats()
        outputs = self.run(inputs)
        return outputs, torch.cuda.max_memory_allocated() + (self.graph.scratch_bytes() if self.graph else 0)


def build(config: Config, module: Any, device: str, resident_peak: int | None) -> Method:
    if config.method == "pool":
        return _pool(config, module, device, resident_peak)
    if config.workload != "linear":
        return Method(module.to(device), None)

    rows, itemsize = config.batch_size * config.seq_len, module.weight.itemsize
    if config.method in ("chunked", "stream"):
        asynchronous = config.transfers == "async"
        layer = ChunkedOffloadLinear(module, config.chunk_size, asynchronous=asynchronous, device=device)
        return Method(layer, layer.calculate_memory(rows, input_on_gpu=config.method == "chunked"))
    output = rows * config.out_features * itemsize
    resident = _size(module.parameters()) + workspace_bytes(module.weight.device) + output
    resident += rows * config.in_features * itemsize
    if config.method == "resident":
        return Method(module, resident)

    def concatenate(inputs: torch.Tensor) -> torch.Tensor:
        chunks = inputs.flatten(0, -2).split(config.chunk_size)
        return torch.cat([module(chunk) for chunk in chunks]).unflatten(0, inputs.shape[:-1])

    return Method(concatenate, resident + output)


def _pool(config: Config, module: Any, device: str, resident_peak: int | None) -> Method:
    """The prediction is the resident run's peak, with a full pool in place of the offloaded weights."""
    max_bytes = None if config.pool_mib is None else max(1, int(config.pool_mib * 2**20))
    sizes = sorted((parameter.nbytes for parameter in select(module, config.only)), reverse=True)
    full_pool = min(sum(sizes[: config.pool_tensors]), max_bytes or sum(sizes))
    manager = OffloadManager(
        config.pool_tensors, max_gpu_bytes=max_bytes, asynchronous=config.transfers == "async", device=device
    )
    apply_offload_to_model(module, manager, only=config.only)
    return Method(module, resident_peak and resident_peak - sum(sizes) + full_pool, manager)


def _size(tensors: Any) -> int:
    return sum(tensor.nbytes for tensor in tensors)
