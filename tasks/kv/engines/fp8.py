"""Keys and values in FP8 (E4M3), with one scale for each prompt, head and layer."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

DTYPE = torch.float8_e4m3fn
LARGEST = torch.finfo(DTYPE).max
# A prompt's largest value is stored below 2**6, so a later token's may be seven times as large.
PROMPT_EXPONENT = 6
LEAST_EXPONENT = -14  # a smaller scale would not be exact in float16


def to_fp8(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a prompt's keys and values in FP8, and their scales, (row, head, 2).

    The scales are powers of two, which add no rounding of their own.
    """
    largest = torch.stack([torch.linalg.vector_norm(x, torch.inf, dim=(2, 3)) for x in (keys, values)], -1)
    exponents = torch.frexp(largest.float()).exponent - PROMPT_EXPONENT
    scales = torch.exp2(exponents.clamp(min=LEAST_EXPONENT).float())
    return *quantize(keys, values, scales), scales


def quantize(keys: Tensor, values: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Round (row, head, token, dim) keys and values to FP8. What is out of range saturates."""
    key_scale, value_scale = scales[:, :, None, None].to(keys.dtype).unbind(-1)
    return _rounded(keys / key_scale), _rounded(values / value_scale)


def restore(keys: Tensor, values: Tensor, scales: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    key_scale, value_scale = scales[:, :, None, None].to(dtype).unbind(-1)
    return keys.to(dtype) * key_scale, values.to(dtype) * value_scale


def _rounded(scaled: Tensor) -> Tensor:
    return scaled.clamp_(-LARGEST, LARGEST).to(DTYPE)


class Fp8Layer(DynamicLayer):
    """A layer of transformers' growing cache that holds FP8, and widens it for each step's attention."""

    def __init__(self, scales: Tensor) -> None:
        super().__init__()
        self.scales = scales

    def update(self, keys: Tensor, values: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
        held_keys, held_values = super().update(*quantize(keys, values, self.scales))
        return restore(held_keys, held_values, self.scales, keys.dtype)
