"""The problem: what a candidate is given, and what it must return. This one is RMS normalisation."""

import torch


def inputs(shape: str, device: str) -> tuple[torch.Tensor, ...]:
    """Return new random arguments for `kernel`."""
    rows, width = map(int, shape.split("x"))
    x, weight = torch.randn(rows, width, device=device), torch.randn(width, device=device)
    return x.bfloat16(), weight.bfloat16()


def kernel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)
