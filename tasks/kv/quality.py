"""What compression does to the model's answers, measured through the engine that was timed."""

import random
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tasks.kv.config import Config
from tasks.kv.engines.base import Engine
from tasks.kv.engines.prefill import chunk_rows
from tasks.kv.generation import continuation
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.prompts.batch import Prompts
from tasks.kv.prompts.maker import PromptMaker

DEPTHS = (10, 50, 90)  # percent of the way through the prompt
METRICS = ("kl_divergence", "top1_agreement", "passkey_accuracy", *(f"passkey_depth_{d}" for d in DEPTHS))
_CUE = " The pass key is"


def measure_quality(
    engine: Engine, maker: PromptMaker, compressor: Compressor | None, config: Config
) -> dict[str, Any]:
    """Every name in METRICS, and `quality_note`, which says why any of them is null."""
    metrics: dict[str, Any] = dict.fromkeys(METRICS)
    note: str | None
    if maker.source.random:
        note = "the model has random weights"
    elif compressor and compressor.weights == "random":
        note = "the compressor has random weights"
    elif maker.source.tokenizer is None:
        note = "the model has no tokenizer"
    elif not config.quality_prompts:
        note = "quality_prompts is 0"
    else:
        # The timings stand even if the uncompressed reference does not fit.
        try:
            metrics |= _fidelity(engine, maker, compressor, config)
            passkey = _passkey(engine, maker, compressor, config)
            metrics |= passkey
            note = None if passkey else "no room for a pass key and its answer"
        except torch.OutOfMemoryError:
            note = "out of memory while measuring quality"
    return metrics | {"quality_note": note}


def divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """KL(reference ‖ logits) in nats, at each position."""
    expected, actual = reference.float().log_softmax(-1), logits.float().log_softmax(-1)
    return (expected.exp() * (expected - actual)).sum(-1)


def _batches(prompts: Prompts, compressor: Compressor | None) -> Iterator[slice]:
    size = 1 if compressor and Trait.ONE_ROW in compressor.traits else chunk_rows(prompts.tokens)
    return (slice(start, start + size) for start in range(0, len(prompts), size))


def _fidelity(engine: Engine, maker: PromptMaker, compressor: Compressor | None, config: Config) -> dict:
    """Both models read the continuation that the uncompressed one writes, so errors do not compound."""
    prompts = maker.assemble(maker.rows(config.quality_prompts))
    divergences, agreements = [], []
    for rows in _batches(prompts, compressor):
        tokens, reference = continuation(engine, prompts[rows], None, config.output_len - 1)
        logits = continuation(engine, prompts[rows], compressor, tokens)[1] if compressor else reference
        divergences += [divergence(*pair) for pair in zip(reference, logits, strict=True)]
        agreements.append(reference.argmax(-1) == logits.argmax(-1))
    return {
        "kl_divergence": torch.cat(divergences).mean().item(),
        "top1_agreement": torch.cat(agreements).float().mean().item(),
    }


def _passkey(engine: Engine, maker: PromptMaker, compressor: Compressor | None, config: Config) -> dict:
    """Hide five digits in the prompt, compress it, and only then ask for them."""
    rng, question = random.Random(0), maker.encode(f"\nWhat is the pass key?{_CUE}")
    fillers = maker.rows(config.quality_prompts)
    rows, answers = [], []
    for depth in DEPTHS:
        for number in range(config.quality_prompts):
            key, filler = rng.randrange(10000, 100000), fillers[number % len(fillers)]
            needle = maker.encode(f"\n{_CUE.strip()} {key}. Remember it.\n")
            if (room := maker.room - len(needle)) < 1:
                return {}
            at = room * depth // 100
            rows.append(filler._replace(ids=filler.ids[:at] + needle + filler.ids[at:room]))
            # Encoded after its cue, because tokenizers treat the start of a text specially.
            answers.append(maker.encode(f"{_CUE} {key}")[len(maker.encode(_CUE)) :])
    prompts, longest = maker.assemble(rows), max(map(len, answers))
    if prompts.tokens + len(question) + longest > maker.source.max_tokens:
        return {}
    padded = [question + answer + [0] * (longest - len(answer)) for answer in answers]
    feed = torch.tensor(padded, device=prompts.ids.device)[:, :-1]
    guesses: list[list[int]] = []
    for batch in _batches(prompts, compressor):
        _, logits = continuation(engine, prompts[batch], compressor, feed[batch])
        guesses += logits[:, len(question) - 1 :].argmax(-1).tolist()
    # Greedy decoding writes the key exactly when each of its tokens is the top guess after those before.
    found = torch.tensor(
        [guess[: len(answer)] == answer for guess, answer in zip(guesses, answers, strict=True)]
    )
    by_depth = found.view(len(DEPTHS), -1).double().mean(1)
    metrics = {
        f"passkey_depth_{depth}": share for depth, share in zip(DEPTHS, by_depth.tolist(), strict=True)
    }
    return metrics | {"passkey_accuracy": by_depth.mean().item()}
