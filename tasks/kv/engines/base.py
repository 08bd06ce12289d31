"""What the study needs from an inference engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from tasks.kv.methods.compressor import Compressor
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts
from tasks.kv.stopwatch import Stopwatch


class CacheSize(NamedTuple):
    tokens: float  # per prompt, as the mean over layers
    bytes: int

    @classmethod
    def of(cls, layers: Iterable[tuple[Tensor, Tensor]], scales: Iterable[Tensor] = ()) -> "CacheSize":
        """From each layer's keys and values, shaped (batch, head, token, dim), and the scales of FP8."""
        sizes = [(keys.shape[2], keys.nbytes + values.nbytes) for keys, values in layers]
        total = sum(size for _, size in sizes) + sum(layer.nbytes for layer in scales)
        return cls(sum(tokens for tokens, _ in sizes) / len(sizes), total)


class Engine(ABC):
    """One generation is `begin`, `prefill`, `ready`, then `step` for each further token.

    Only `prefill` and `step` are timed. An engine raises `Unsupported` for a compressor it cannot run.
    """

    cuda_graph = False
    replays_prefill = False  # whether a CUDA graph did the last prefill too
    stores_fp8 = False  # whether it heeds `Compressor.fp8`, whose `press` may then be None
    # How many steps warm decoding up. None is all of them, for a cache whose shape changes with each.
    warm_up_steps: int | None = None
    warm_up_prompts: int | None = None  # how many of the batch's prompts a warm-up needs; None is all

    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        """Subclasses load the model here."""
        self.device = device
        self.background = Stopwatch(device)  # runs while an asynchronous compressor works
        self.exposed = Stopwatch(device)  # runs while the model stands still for the compressor

    def reset_stopwatches(self) -> None:
        self.exposed.take_ms()
        self.background.take_ms()

    def fuses_prefill(self, compressor: Compressor | None) -> bool:
        """Return whether it reads prompts with fused kernels, and not with transformers' forward pass."""
        return False

    def graph_bytes(self) -> int:
        """Return the memory that its CUDA graphs hold, and that torch does not count as allocated."""
        return 0

    @abstractmethod
    def begin(self, prompts: Prompts, steps: int, compressor: Compressor | None) -> None:
        """Forget the last generation, and get set for one with `steps` calls of `step`."""

    @abstractmethod
    def prefill(self) -> Tensor:
        """Read and compress the prompts. Returns the last position's logits, (batch, vocabulary).

        Compression that makes the model wait goes inside `with self.exposed.running():`.
        """

    def ready(self) -> None:  # noqa: B027 - most engines have nothing to do here
        """One-off work that needs a filled cache, such as capturing a CUDA graph."""

    def warm_up_prefill(self) -> Tensor:
        """Stand in for `prefill` in a warm-up. It may skip work that would warm nothing further."""
        return self.prefill()

    def finish_warm_up(self) -> None:  # noqa: B027
        """One-off work after the warm-up's generation. It may overwrite the cache."""

    @abstractmethod
    def step(self, tokens: Tensor) -> Tensor:
        """Append one token to each sequence. The logits need to stay valid only until the next step."""

    @abstractmethod
    def cache_size(self) -> CacheSize:
        """What the cache holds now, without room reserved for later tokens."""

    @abstractmethod
    def original_size(self) -> CacheSize:
        """What prefill produced before compression."""
