"""`ChunkedOffloadLinear`: a linear layer whose GPU memory does not depend on the length of its input."""

from typing import Any

import torch
from torch import nn

from tasks.offload import pipeline
from tasks.offload.streams import Streams
from tasks.offload.tensor import OffloadedTensor
from tasks.offload.workspace import workspace_bytes


class ChunkedOffloadLinear(nn.Module):
    """Computes `linear` on the GPU, `chunk_size` rows at a time. The output is where the input is.

    Input in host memory is streamed through the GPU, at full speed if it is pinned. Input on the GPU is
    only cut into chunks, which saves no memory.

    Args:
        linear: Its parameters are shared if they are on `device`, and else copied there.
        chunk_size: Rows per chunk. All dimensions but the last count as rows.
        asynchronous: Overlap the copies in, the products and the copies out.
        device: The default is the layer's own GPU, else the current GPU, else the CPU.
    """

    def __init__(
        self,
        linear: nn.Linear,
        chunk_size: int = 512,
        *,
        asynchronous: bool = True,
        device: torch.device | str | int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"expected a torch.nn.Linear, not {type(linear).__name__}")
        if linear.weight.is_complex():
            raise ValueError("complex weights are not supported")
        if isinstance(linear.weight, OffloadedTensor):
            raise ValueError("this layer's weight is offloaded, but every chunk needs it; undo that first")
        if type(chunk_size) is not int or chunk_size < 1:
            raise ValueError(f"chunk_size must be a whole number from 1, not {chunk_size!r}")
        place = Streams(linear.weight.device if device is None and linear.weight.is_cuda else device).device
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.chunk_size, self.asynchronous = chunk_size, asynchronous
        self.weight = _on(place, linear.weight)
        self.bias = None if linear.bias is None else _on(place, linear.bias)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.shape[-1:] != (self.in_features,):
            raise ValueError(f"the input's shape must end in {self.in_features}, but is {tuple(input.shape)}")
        if input.dtype != self.weight.dtype:
            raise ValueError(f"the input is {input.dtype}, but the layer is {self.weight.dtype}")
        if not input.is_cpu and input.device != self.weight.device:
            raise ValueError(f"the input must be on the CPU or {self.weight.device}, not on {input.device}")
        return _Chunked.apply(input, self.weight, self.bias, self.chunk_size, self.asynchronous)

    def calculate_memory(self, rows: int, *, input_on_gpu: bool = False) -> int:
        """The peak of torch's GPU allocator in a forward pass over `rows` rows (batch × length), in bytes.

        It counts the weights, cuBLAS's workspace and the chunk buffers, or else the whole input and output.
        """
        if type(rows) is not int or rows < 0:
            raise ValueError(f"rows must be a whole number from 0, not {rows!r}")
        held = rows if input_on_gpu else sum(pipeline.buffer_rows(rows, self.chunk_size, self.asynchronous))
        activations = held * (self.in_features + self.out_features) * self.weight.itemsize
        return sum(p.nbytes for p in self.parameters()) + workspace_bytes(self.weight.device) + activations

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, chunk_size={self.chunk_size}"


def _on(device: torch.device, parameter: torch.Tensor) -> torch.Tensor:
    if parameter.device == device:
        return parameter
    return nn.Parameter(parameter.detach().to(device), parameter.requires_grad)


def _product(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, chunk_size: int, asynchronous: bool
) -> torch.Tensor:
    shape = (*input.shape[:-1], weight.shape[1])
    output = Streams(weight.device).host_empty(shape, input.dtype) if input.is_cpu else input.new_empty(shape)
    source, target = input.reshape(-1, input.shape[-1]), output.view(-1, shape[-1])
    if input.is_cpu:
        pipeline.stream(source, weight, bias, target, chunk_size, asynchronous)
    else:
        for rows, results in zip(source.split(chunk_size), target.split(chunk_size), strict=True):
            pipeline.multiply(rows, weight, bias, results)
    return output


class _Chunked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Any, weight: Any, bias: Any, chunk_size: int, asynchronous: bool) -> Any:
        ctx.save_for_backward(input, weight)
        ctx.chunk_size, ctx.asynchronous = chunk_size, asynchronous
        return _product(input, weight.t(), bias, chunk_size, asynchronous)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias = ctx.needs_input_grad[:3]
        input_grad = _product(grad, weight, None, ctx.chunk_size, ctx.asynchronous) if for_input else None
        weight_grad = bias_grad = None
        if for_weight or for_bias:
            # In half precision, hundreds of additions would each round the sum.
            wide = torch.promote_types(weight.dtype, torch.float32)
            weight_sum = torch.zeros_like(weight, dtype=wide)
            bias_sum = weight_sum.new_zeros(len(weight))
            parts = (tensor.reshape(-1, tensor.shape[-1]).split(ctx.chunk_size) for tensor in (grad, input))
            for grads, rows in zip(*parts, strict=True):
                grads = grads.to(weight.device)
                weight_sum += grads.t() @ rows.to(weight.device)
                bias_sum += grads.sum(0, dtype=wide)
            weight_grad = weight_sum.to(weight.dtype) if for_weight else None
            bias_grad = bias_sum.to(weight.dtype) if for_bias else None
        return input_grad, weight_grad, bias_grad, None, None
