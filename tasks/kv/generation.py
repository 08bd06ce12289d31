"""Running one generation: as a warm-up, with clock readings, for its logits or for its answers."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from orchestrator import measure
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.prefill import chunk_rows
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.prompts.batch import Prompts


@dataclass(frozen=True)
class Timing:
    first_token_ms: float
    later_tokens_ms: float
    exposed_in_prefill_ms: float
    exposed_in_decode_ms: float
    background_ms: float
    original: CacheSize
    compressed: CacheSize
    final: CacheSize

    @property
    def total_ms(self) -> float:
        return self.first_token_ms + self.later_tokens_ms


@dataclass(frozen=True)
class WarmUp:
    total_ms: float  # of prefill and decoding
    ready_ms: float


@torch.no_grad()
def warm_up(
    engine: Engine, prompts: Prompts, output_len: int, compressor: Compressor | None, whole: bool
) -> WarmUp:
    """Run a `whole` generation, or only as much of one as the engine needs to be warm."""
    steps = output_len - 1
    engine.begin(prompts if whole else prompts[: engine.warm_up_prompts], steps, compressor)
    if not whole and engine.warm_up_steps is not None:
        steps = min(steps, engine.warm_up_steps)
    with measure.phase("warmup_first_token") as first:
        logits = engine.prefill() if whole else engine.warm_up_prefill()
        tokens = logits.argmax(-1)
    with measure.phase("warmup_ready") as ready:
        engine.ready()
    with measure.phase("warmup_later_tokens") as later:
        for _ in range(steps):
            tokens = engine.step(tokens).argmax(-1)
    with measure.phase("warmup_finish") as finish:
        engine.finish_warm_up()
    engine.reset_stopwatches()
    return WarmUp(first.ms + later.ms, ready.ms + finish.ms)


@torch.no_grad()
def time_generation(
    engine: Engine, prompts: Prompts, output_len: int, compressor: Compressor | None
) -> Timing:
    """Time one generation. It is greedy and ignores the end token, so every config does the same work."""
    engine.begin(prompts, output_len - 1, compressor)
    with measure.phase("first_token") as first:
        logits = engine.prefill()
        tokens = logits.argmax(-1)
    in_prefill, compressed = engine.exposed.take_ms(), engine.cache_size()
    with measure.phase("ready"):
        engine.ready()
    with measure.phase("later_tokens") as later:
        for _ in range(output_len - 1):
            logits = engine.step(tokens)
            tokens = logits.argmax(-1)
    if not logits.isfinite().all():
        raise FloatingPointError("the model produced NaN or infinite logits; try dtype=bfloat16 or float32")
    return Timing(
        first_token_ms=first.ms,
        later_tokens_ms=later.ms,
        exposed_in_prefill_ms=in_prefill,
        exposed_in_decode_ms=engine.exposed.take_ms(),
        background_ms=engine.background.take_ms(),
        original=engine.original_size(),
        compressed=compressed,
        final=engine.cache_size(),
    )


@torch.no_grad()
def continuation(
    engine: Engine, prompts: Prompts, compressor: Compressor | None, feed: Tensor | int
) -> tuple[Tensor, Tensor]:
    """Feed the given (batch, step) tokens, or that many greedy ones. Returns them and the logits after each.

    Prefill's own logits are left out: they are computed before compression can change anything.
    """
    steps = feed if isinstance(feed, int) else feed.shape[1]
    engine.begin(prompts, steps, compressor)
    logits = engine.prefill()
    engine.ready()
    fed, outputs = [], []
    for index in range(steps):
        fed.append(logits.argmax(-1) if isinstance(feed, int) else feed[:, index])
        logits = engine.step(fed[-1])
        outputs.append(logits.clone())
    engine.reset_stopwatches()
    return torch.stack(fed, 1), torch.stack(outputs, 1)


@torch.no_grad()
def greedy_answers(
    engine: Engine, prompts: Prompts, compressor: Compressor | None, questions: list[list[int]], length: int
) -> list[list[int]]:
    """Compress each prompt, read its question, which may be empty, and return `length` greedy tokens."""
    steps = max(map(len, questions)) + length - 1
    # A row whose question has ended goes on with its own guesses.
    padded = [question + [-1] * (steps - len(question)) for question in questions]
    feed = torch.tensor(padded, device=prompts.ids.device)
    engine.begin(prompts, steps, compressor)
    guesses = [engine.prefill().argmax(-1)]
    engine.ready()
    for given in feed.unbind(1):
        guesses.append(engine.step(given.where(given >= 0, guesses[-1])).argmax(-1))
    engine.reset_stopwatches()
    rows = torch.stack(guesses, 1).tolist()
    return [row[len(question) :][:length] for row, question in zip(rows, questions, strict=True)]


def batches(prompts: Prompts, compressor: Compressor | None) -> Iterator[slice]:
    """Split prompts into as many at a time as any engine and method can take."""
    size = 1 if compressor and Trait.ONE_ROW in compressor.traits else chunk_rows(prompts.tokens)
    return (slice(start, start + size) for start in range(0, len(prompts), size))
