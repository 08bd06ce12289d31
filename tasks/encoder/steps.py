"""The work done for one batch. Nothing here waits for the GPU, so a CUDA graph can capture it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tasks.encoder.batches import Batch

Step = Callable[[Batch], torch.Tensor]  # gives the logits
LEARNING_RATE = 2e-5


class Forward:
    def __init__(self, model: Any) -> None:
        self._model = model

    def __call__(self, batch: Batch) -> torch.Tensor:
        with torch.inference_mode():
            return self._model(**batch._asdict()).logits


class Training:
    """Its learning rate is zero until `start_learning`, so that warming up leaves the weights as they are."""

    def __init__(self, model: Any, dtype: torch.dtype, device: str, capturable: bool) -> None:
        self._model, self._dtype, self._device = model.train(), dtype, device
        self._rate = torch.zeros((), device=device)  # a tensor, because a graph would fix a number
        self._optimizer = torch.optim.AdamW(model.parameters(), self._rate, fused=True, capturable=capturable)
        self._scaler = torch.amp.GradScaler(device, init_scale=2.0**10, enabled=dtype is torch.float16)
        self.loss = torch.zeros((), device=device)

    def start_learning(self) -> None:
        self._rate.fill_(LEARNING_RATE)

    def __call__(self, batch: Batch) -> torch.Tensor:
        mixed = self._dtype is not torch.float32
        with torch.autocast(self._device, self._dtype if mixed else None, enabled=mixed, cache_enabled=False):
            logits = self._model(**batch._asdict()).logits.float()
        # The labels cannot change the speed, so each sample's tokens decide one.
        labels = batch.input_ids.sum(1) % max(2, logits.shape[1])
        if logits.shape[1] == 1:
            loss = functional.mse_loss(logits[:, 0], labels.float())
        else:
            loss = functional.cross_entropy(logits, labels)
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self.loss.copy_(loss.detach())
        return logits.detach()
