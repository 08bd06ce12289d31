"""Replaying a step as a CUDA graph, one for each shape of batch."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from orchestrator import Unsupported
from tasks.encoder.batches import Batch
from tasks.encoder.steps import Step


class Graphed:
    """The logits that a call returns are overwritten by the next call."""

    def __init__(self, step: Step, examples: Sequence[Batch], compiled: bool) -> None:
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, torch.Tensor]] = {}
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        for example in examples:
            inputs = Batch(*(tensor.clone() for tensor in example))
            # transformers skips a mask of all ones, but never in a capture. Warm up the kernels it will need.
            inputs.attention_mask[0, -1] = 0
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step(inputs)
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.graph(graph, pool, stream), nullcontext() if compiled else ScalarsOnDevice():
                    logits = step(inputs)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                cause = error.__context__ or error  # ending the broken capture raises a second, vaguer error
                if isinstance(cause, torch.OutOfMemoryError):
                    raise cause from None
                raise Unsupported(f"a CUDA graph cannot capture this model: {str(cause)[:300]}") from error
            self._graphs[inputs.input_ids.shape] = (graph, inputs, logits)

    def __call__(self, batch: Batch) -> torch.Tensor:
        graph, inputs, logits = self._graphs[batch.input_ids.shape]
        for fixed, given in zip(inputs, batch, strict=True):
            fixed.copy_(given)
        graph.replay()
        return logits


class ScalarsOnDevice(TorchFunctionMode):
    """transformers builds masks with `torch.tensor(0.0, device=...)`, a copy that no graph can hold."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.tensor and args and isinstance(args[0], int | float):
            return torch.full((), args[0], **(kwargs or {}))
        return func(*args, **(kwargs or {}))
