"""What compression does to the model's answers, measured through the engine that was timed."""

from typing import Any

import torch
from torch import Tensor

from tasks.kv.config import Config
from tasks.kv.engines.base import Engine
from tasks.kv.exam import DEPTHS, Exam
from tasks.kv.generation import batches, continuation
from tasks.kv.methods.compressor import Compressor
from tasks.kv.prompts.maker import PromptMaker
from tasks.kv.retrieval import scores

METRICS = ("kl_divergence", "top1_agreement", "passkey_accuracy", *(f"passkey_depth_{d}" for d in DEPTHS))
CASES_PER_PROMPT = 4  # of each retrieval task, for each of `quality_prompts`


def measure_quality(
    engine: Engine,
    maker: PromptMaker,
    compressor: Compressor | None,
    config: Config,
    question_in_prompt: bool = False,
) -> dict[str, Any]:
    """Every quality metric, and `quality_note`, which says why those in METRICS are null.

    With `question_in_prompt` the method sees each question, as it does in a server.
    """
    metrics: dict[str, Any] = dict.fromkeys([*METRICS, "quality_kept", "quality_basis", *scores.METRICS])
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
            exam = Exam(engine, maker, question_in_prompt)
            passkey = exam.passkey(compressor, config.quality_prompts)
            metrics |= passkey
            note = None if passkey else "no room for a pass key and its answer"
            if config.quality_prompts > 1:
                metrics |= exam.retrieval(compressor, CASES_PER_PROMPT * config.quality_prompts)
            else:
                metrics |= {"retrieval_cases": 0, "retrieval_note": "quality_prompts is 1"}
            if passkey and not metrics["retrieval_cases"]:
                # As if the uncompressed model found every key, so that a loss is never understated.
                metrics |= {"quality_kept": passkey["passkey_accuracy"], "quality_basis": "passkey"}
        except torch.OutOfMemoryError:
            note = "out of memory while measuring quality"
    if compressor is None and not maker.source.random:
        metrics |= {"quality_kept": 1.0, "quality_basis": "uncompressed"}
    return metrics | {"quality_note": note}


def divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """KL(reference ‖ logits) in nats, at each position."""
    expected, actual = reference.float().log_softmax(-1), logits.float().log_softmax(-1)
    return (expected.exp() * (expected - actual)).sum(-1)


def _fidelity(engine: Engine, maker: PromptMaker, compressor: Compressor | None, config: Config) -> dict:
    """Both models read the continuation that the uncompressed one writes, so errors do not compound."""
    if compressor is None:
        return {"kl_divergence": 0.0, "top1_agreement": 1.0}  # by definition
    prompts = maker.assemble(maker.rows(config.quality_prompts))
    divergences, agreements = [], []
    for rows in batches(prompts, compressor):
        tokens, reference = continuation(engine, prompts[rows], None, config.output_len - 1)
        logits = continuation(engine, prompts[rows], compressor, tokens)[1]
        divergences += [divergence(*pair) for pair in zip(reference, logits, strict=True)]
        agreements.append(reference.argmax(-1) == logits.argmax(-1))
    return {
        "kl_divergence": torch.cat(divergences).mean().item(),
        "top1_agreement": torch.cat(agreements).float().mean().item(),
    }
