"""The error against the resident module."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

_ROWS = 8192
Pairs = Iterable[tuple[torch.Tensor, torch.Tensor]]


def errors(pairs: Pairs) -> dict[str, float]:
    """Over all (found, expected) pairs: the largest difference, and its norm over the expected one's."""
    totals = []
    for found, expected in pairs:
        expected = expected.float()
        difference = found.to(expected.device).float() - expected
        totals.append(
            torch.stack([difference.abs().max(), difference.norm(), expected.norm()]).cpu().double()
        )
    largest, differences, sizes = torch.stack(totals).unbind(1)
    return {"max_error": largest.max().item(), "relative_error": (differences.norm() / sizes.norm()).item()}


def linear_pairs(layer: nn.Module, inputs: torch.Tensor, outputs: torch.Tensor, device: str) -> Iterator:
    """Every row, in pieces: a streamed length need not fit on the GPU."""
    pieces = (tensor.flatten(0, -2).split(_ROWS) for tensor in (inputs, outputs))
    for rows, found in zip(*pieces, strict=True):
        yield found, layer(rows.to(device))
