"""The logits' error against the same weights in eager fp32."""

from collections.abc import Sequence
from typing import Any

import torch

from orchestrator import Unsupported
from tasks.common.agreement import output_error
from tasks.encoder.batches import Batch
from tasks.encoder.precision import matmul_precision
from tasks.encoder.steps import Forward, Step

_ROWS = 8  # of each batch; a whole one might fit in bf16 but not in fp32
# How far a logit may be off, as a share of the largest. With a new head, bf16 can honestly be off by 13%.
_ALLOWED = {"fp32": 0.005, "tf32": 0.1, "fp16": 0.1, "bf16": 0.5}
_SMALLEST_SCALE = 0.25  # a few logits can all be near zero by chance


class Reference:
    """The first and the last batch: two inputs, and in a ragged workload two shapes."""

    def __init__(self, model: Any, batches: Sequence[Batch]) -> None:
        self._batches = [batches[0], batches[-1]]
        with matmul_precision("fp32"):
            parts = [Forward(model)(Batch(*(tensor[:_ROWS] for tensor in batch))) for batch in self._batches]
        self._logits = torch.cat(parts).cpu().double()

    def logits_of(self, step: Step) -> list[torch.Tensor]:
        return [step(batch).clone() for batch in self._batches]

    def errors(self, of_batches: Sequence[torch.Tensor]) -> dict[str, float]:
        logits = torch.cat([one[:_ROWS].cpu().double() for one in of_batches])
        if not logits.isfinite().all():
            raise Unsupported("the logits are not finite in this precision")
        difference = logits - self._logits
        return {
            "logits_max_error": difference.abs().max().item(),
            "logits_relative_error": (difference.norm() / self._logits.norm()).item(),
        }

    def check(self, max_error: float, dtype: str, has_dropout: bool) -> None:
        """Have the engine compare the largest error with the baseline's."""
        scale = max(self._logits.abs().max().item(), _SMALLEST_SCALE)
        obstacle = "dropout is on" if has_dropout else None
        output_error("the logits' scaled error", max_error / scale, _ALLOWED[dtype], obstacle)
