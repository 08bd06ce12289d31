"""The batch, and the timed loop that trains on it."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from orchestrator import measure
from tasks.cinn import precision
from tasks.cinn.config import Config


@dataclass(frozen=True)
class Batch:
    tokens: Any
    labels: Any


@dataclass(frozen=True)
class Step:
    loss: float
    ms: float


def fixed_batch(config: Config, shape: Any) -> Batch:
    random = np.random.default_rng(config.seed)
    # The models mask padding, and GPT counts the tokens that are no end mark to find the last one.
    special = [token for token in (shape.pad_token_id, shape.eos_token_id) if token is not None]
    tokens = random.choice(
        np.setdiff1d(range(shape.vocab_size), special), (config.batch_size, config.seq_len)
    )
    labels = random.integers(shape.num_labels, size=config.batch_size)
    return Batch(paddle.to_tensor(tokens, "int64"), paddle.to_tensor(labels, "int64"))


def digest(model: Any, batch: Batch) -> str:
    """Equal in two trials that start from the same weights and train on the same batch."""
    checksum = 0
    for tensor in (*model.parameters(), batch.tokens, batch.labels):
        checksum = zlib.crc32(np.ascontiguousarray(tensor.numpy()).data, checksum)
    return f"{checksum:08x}"


def fit(model: Any, batch: Batch, config: Config) -> list[Step]:
    optimizer = paddle.optimizer.AdamW(
        config.learning_rate, weight_decay=config.weight_decay, parameters=model.parameters()
    )
    scaler = paddle.amp.GradScaler(init_loss_scaling=1024) if config.precision == "fp16" else None
    steps = []
    for number in range(1, config.steps + 1):
        with measure.phase("step_time_ms") as timed:
            with precision.autocast(config.precision):
                logits = model(batch.tokens)
            loss = paddle.nn.functional.cross_entropy(logits.astype("float32"), batch.labels)
            if scaler:
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            else:
                loss.backward()
                optimizer.step()
            optimizer.clear_grad()
        step = Step(float(loss), timed.ms)
        steps.append(step)
        measure.record("loss", step.loss)
        if not math.isfinite(step.loss):
            raise FloatingPointError(f"training diverged: the loss is {step.loss} at step {number}")
        if config.log_every and (number % config.log_every == 0 or number == config.steps):
            measure.progress(f"step {number}/{config.steps}, loss {step.loss:.4g}")
    return steps
