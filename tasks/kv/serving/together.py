"""Prefilling several short prompts in one pass over the weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from tasks.kv.engines.prefill import Prefill
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model


def can_share(model: Model, compressor: Compressor | None) -> bool:
    """Return whether a prompt gets the same cache beside others as it does alone."""
    if model.lm.model.rotary_emb.rope_type in ("longrope", "dynamic"):  # these follow a pass's longest prompt
        return False
    if not compressor:
        return True
    if not compressor.is_bundled:  # it may remember a prompt from one layer to the next
        return False
    return not compressor.asynchronous and not compressor.traits & (Trait.EAGER | Trait.REPLAYS)


def run_together(model: Model, jobs: Sequence[Prefill]) -> Tensor:
    """Fill each job's store, and return their logits. A job has one prompt, without images.

    The prompts are padded at their ends, which causal attention keeps from their tokens. A press gets each
    prompt by itself, without the padding.
    """
    caches = [DynamicCache() for _ in jobs]

    def after_attention(module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        layer = kwargs["past_key_values"].layers[module.layer_idx]
        for row, (job, cache) in enumerate(zip(jobs, caches, strict=True)):
            end = job.prompts.tokens
            cache.update(layer.keys[row, None, :, :end], layer.values[row, None, :, :end], module.layer_idx)
            own = {
                "past_key_values": cache,
                "hidden_states": kwargs["hidden_states"][row, None, :end],
                "position_embeddings": tuple(table[:, :end] for table in kwargs["position_embeddings"]),
                "position_ids": kwargs["position_ids"][:, :end],
            }
            job.after_attention(module, args, kwargs | own, (output[0][row, None, :end], None))
        layer.keys = layer.values = None

    ids = pad_sequence([job.prompts.ids[0] for job in jobs], batch_first=True)
    hidden = jobs[0].read(replace(jobs[0].prompts, ids=ids), after_attention)
    return model.lm.lm_head(
        torch.stack([row[job.prompts.tokens - 1] for row, job in zip(hidden, jobs, strict=True)])
    )
