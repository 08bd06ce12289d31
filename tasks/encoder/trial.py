"""One encoder trial: take the fp32 reference, build the step, check its logits, then time it."""

from functools import cache
from typing import Any

import torch

from orchestrator import Unsupported, measure
from tasks.common.model_names import check_length
from tasks.common.precision import torch_dtype
from tasks.encoder import batches, compiler, models, precision
from tasks.encoder.accuracy import Reference
from tasks.encoder.config import Config
from tasks.encoder.graphs import Graphed
from tasks.encoder.speed import time_passes
from tasks.encoder.steps import Forward, Step, Training
from tasks.encoder.texts import read_texts


def check(model: str, seq_len: int, texts: str | None, text_column: str | None) -> None:
    source = models.locate(model, with_tokenizer=bool(texts))
    check_length(model, seq_len, models.longest_input(source.config))
    if texts:
        read_texts(texts, text_column)
    if not source.random:
        _check_weights(model)


@cache
def _check_weights(model: str) -> None:
    models.load(models.locate(model), "auto", "cpu")


def run(config: Config) -> dict[str, Any]:
    measure.warmed_up()
    device = measure.device()
    dtype = torch_dtype(config.dtype, device)
    if config.captures and device != "cuda":
        raise Unsupported(f"mode={config.mode} needs a GPU")
    source = models.locate(config.model, with_tokenizer=bool(config.texts))
    check_length(config.model, config.seq_len, models.longest_input(source.config))
    workload = batches.build(config, source, device)
    loaded = models.load(source, config.attention, device)
    reference = Reference(loaded.model, workload.batches)
    models.set_attention(loaded.model, config.attention)
    with precision.matmul_precision(config.dtype):
        metrics = _measure(config, loaded.model, workload, reference, dtype, device)
    return metrics | {
        "samples": workload.samples,
        "real_tokens": workload.real_tokens,
        "padded_tokens": workload.padded_tokens,
        "padding_share": 1 - workload.real_tokens / workload.padded_tokens,
        "truncated_texts": workload.truncated_texts,
        "texts_digest": workload.texts_digest,
        "batch_shapes": len(workload.one_of_each_shape()),
        "attention_used": loaded.model.config._attn_implementation,
        "model_weights": loaded.weights,
        "model_revision": source.revision,
    }


def _measure(
    config: Config,
    model: Any,
    workload: batches.Workload,
    reference: Reference,
    dtype: torch.dtype,
    device: str,
) -> dict[str, Any]:
    examples = workload.one_of_each_shape()
    runner = compiler.compiled(model, examples) if config.compiles else model
    training = Training(runner, dtype, device, config.captures) if config.step == "train" else None
    if not training:
        models.cast(model, dtype)
    direct: Step = training or Forward(runner)
    metrics: dict[str, Any] = {"compiled": "no"}
    if config.compiles:
        metrics |= compiler.warm_up(direct, examples, model, config)
    for batch in examples:  # the first call at a shape chooses kernels
        direct(batch)

    if device == "cuda":  # before the capture, since a replay allocates nothing
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step = Graphed(direct, examples, config.compiles) if config.captures else direct
    errors = reference.errors(reference.logits_of(step))
    if training:
        training.start_learning()
    graphs = compiler.graphs()
    speed, timed_logits = time_passes(step, workload, config.seconds)
    metrics = speed | _memory(device) | metrics
    if not training:  # whose timed calls have changed the weights
        errors = {name: max(error, errors[name]) for name, error in reference.errors(timed_logits).items()}
    if config.compiles:
        if compiler.graphs() != graphs:
            raise Unsupported("torch.compile compiled again during the timing, which the times would include")
        metrics |= compiler.coverage(direct, examples)
    if training:
        if not training.loss.isfinite():
            raise Unsupported("the loss is not finite in this precision")
        metrics["final_loss"] = training.loss.item()
    dropped_out = bool(training) and models.has_dropout(model)
    reference.check(errors["logits_max_error"], config.dtype, dropped_out)
    return metrics | (dict.fromkeys(errors) if dropped_out else errors)


def _memory(device: str) -> dict[str, Any]:
    on_gpu = device == "cuda"
    return {
        "memory_peak_gb": torch.cuda.max_memory_allocated() / 2**30 if on_gpu else None,
        "memory_reserved_gb": torch.cuda.max_memory_reserved() / 2**30 if on_gpu else None,
    }
