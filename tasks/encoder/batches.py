"""The batches that a trial runs: random tokens, or the user's texts."""

import hashlib
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tasks.common.pretrained import ModelSource
from tasks.encoder import models
from tasks.encoder.config import Config
from tasks.encoder.texts import read_texts

_RANDOM_BATCHES = 2


class Batch(NamedTuple):
    input_ids: torch.Tensor
    attention_mask: torch.Tensor


@dataclass(frozen=True)
class Workload:
    batches: list[Batch]
    samples: int
    real_tokens: int
    padded_tokens: int  # the real ones and the padding
    truncated_texts: int | None
    texts_digest: str | None

    def one_of_each_shape(self) -> list[Batch]:
        """The largest first: its memory can then serve all the others."""
        examples = {batch.input_ids.shape: batch for batch in self.batches}
        return sorted(examples.values(), key=lambda batch: -batch.input_ids.numel())


def build(config: Config, source: ModelSource, device: str) -> Workload:
    model_config = source.config
    truncated = digest = None
    if config.texts is None:
        samples = _random_samples(config, model_config)
    else:
        texts = _choose(read_texts(config.texts, config.text_column), config.max_texts)
        digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
        samples, truncated = _tokenize(texts, config, source)
    if config.padding == "sorted":
        samples.sort(key=len)
    groups = [
        samples[start : start + config.batch_size] for start in range(0, len(samples), config.batch_size)
    ]
    batches = [_pad(group, config, model_config.pad_token_id, device) for group in groups]
    padded = sum(batch.input_ids.numel() for batch in batches)
    return Workload(batches, len(samples), sum(map(len, samples)), padded, truncated, digest)


def _random_samples(config: Config, model_config: Any) -> list[list[int]]:
    """Without special tokens: padding changes RoBERTa's positions, and BART pools at its one end token."""
    special = set()
    for role in ("pad", "bos", "eos", "cls", "sep"):
        token = getattr(model_config, f"{role}_token_id", None)
        special |= set(token) if isinstance(token, list) else {token}
    ordinary = [token for token in range(model_config.get_text_config().vocab_size) if token not in special]
    end = [models.end_token(model_config)] if model_config.is_encoder_decoder else []
    rng = random.Random(models.SEED)
    count = _RANDOM_BATCHES * config.batch_size
    return [[*rng.choices(ordinary, k=config.seq_len - len(end)), *end] for _ in range(count)]  # type: ignore[list-item]


def _choose(texts: tuple[str, ...], most: int) -> list[str]:
    """A sample from the whole file, in the file's order. Its start alone may not be typical."""
    chosen = random.Random(models.SEED).sample(range(len(texts)), min(most, len(texts)))
    return [texts[index] for index in sorted(chosen)]


def _tokenize(texts: list[str], config: Config, source: ModelSource) -> tuple[list[list[int]], int]:
    """Return each text's tokens, and how many texts were cut at `seq_len`."""
    tokenizer, vocab_size = source.tokenizer, source.config.get_text_config().vocab_size
    samples = tokenizer(texts, truncation=True, max_length=config.seq_len)["input_ids"]
    if (highest := max(max(sample, default=0) for sample in samples)) >= vocab_size:
        raise ValueError(f"the tokenizer gives token {highest}, but the model has only {vocab_size}")
    full = [text for text, sample in zip(texts, samples, strict=True) if len(sample) == config.seq_len]
    longer = tokenizer(full, truncation=True, max_length=config.seq_len + 1)["input_ids"] if full else []
    return samples, sum(len(sample) > config.seq_len for sample in longer)


def _pad(samples: list[list[int]], config: Config, pad_token: int, device: str) -> Batch:
    length = config.seq_len
    if config.padding != "fixed":
        longest = max(map(len, samples))
        length = min(length, longest + -longest % config.pad_multiple)
    ids = [sample + [pad_token] * (length - len(sample)) for sample in samples]
    mask = [[1] * len(sample) + [0] * (length - len(sample)) for sample in samples]
    return Batch(torch.tensor(ids, device=device), torch.tensor(mask, device=device))
