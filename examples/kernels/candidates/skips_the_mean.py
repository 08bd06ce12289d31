"""Wrong on purpose: it takes the size of 16 values for that of every row."""

import torch


def kernel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * (weight * torch.rsqrt(x[0, :16].float().square().mean())).to(x.dtype)
