"""The error against the resident module."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

# How far a value may be off, as a share of the largest. Chunks may be summed in another order.
ALLOWED = {"fp32": 1e-4, "fp16": 0.01, "bf16": 0.05}
_ROWS = 8192
Pairs = Iterable[tuple[torch.Tensor, torch.Tensor]]


def errors(pairs: Pairs) -> dict[str, float]:
    """Return the largest difference in all (found, expected) pairs, and the differences' relative norm.

    "scaled_error" is the largest as a share of the largest value, so that one wrong row shows in it.
    """
    totals = []
    for found, expected in pairs:
        expected = expected.float()
        difference = found.to(expected.device).float() - expected
        figures = [difference.abs().max(), difference.norm(), expected.abs().max(), expected.norm()]
        totals.append(torch.stack(figures).cpu().double())
    largest, differences, peaks, sizes = torch.stack(totals).unbind(1)
    return {
        "max_error": largest.max().item(),
        "relative_error": (differences.norm() / sizes.norm()).item(),
        "scaled_error": (largest.max() / peaks.max()).item(),
    }


def linear_pairs(layer: nn.Module, inputs: torch.Tensor, outputs: torch.Tensor, device: str) -> Iterator:
    """Every row, in pieces: a streamed length need not fit on the GPU."""
    pieces = (tensor.flatten(0, -2).split(_ROWS) for tensor in (inputs, outputs))
    for rows, found in zip(*pieces, strict=True):
        yield found, layer(rows.to(device))
