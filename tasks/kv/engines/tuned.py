"""The tuned engine: a preallocated cache, and on a GPU a fused decode step replayed as one CUDA graph."""

import functools

import torch
from torch import Tensor

from orchestrator import Unsupported
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.decoder import Decoder
from tasks.kv.engines.prefill import Prefill
from tasks.kv.engines.store import Store
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts

_MASKS = "masks keys head by head, which the tuned engine cannot do: use engine=transformers"


class TunedEngine(Engine):
    warm_up_steps = 4  # every step runs the same kernels on the same memory

    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        super().__init__(source, dtype, device)
        self.model = Model(source, dtype, device)
        self.decoder = Decoder(self.model.lm)
        self.cuda_graph = device == "cuda"
        self.graph: torch.cuda.CUDAGraph | None = None
        self._allocated_for: object = None
        self._prepared_for: object = None

    def begin(self, prompts: Prompts, steps: int, compressor: Compressor | None) -> None:
        if compressor and Trait.MASKS in compressor.traits:
            raise Unsupported(f"{compressor.name} {_MASKS}")
        if compressor and Trait.DECODES in compressor.traits:
            raise Unsupported(f"{compressor.name} resizes the cache while decoding: use engine=transformers")
        # Like a server, the engine keeps its cache and graph from one batch to the next of the same kind.
        if self._allocated_for != (kind := (prompts.ids.shape, steps, compressor)):
            self.store, self.graph = Store(len(prompts), spare=steps), None
            self.decoder.store = self.store  # lets go of the old cache before the new one fills
            self._allocated_for, self._prepared_for = kind, None
        self.job = Prefill(self, self.model, prompts, compressor, self.store)
        self.steps_done = 0

    def prefill(self) -> Tensor:
        return self._checked(self.job.run())

    def warm_up_prefill(self) -> Tensor:
        return self._checked(self.job.run(warm_up=True))

    def ready(self) -> None:
        if self._prepared_for != self.store.version:
            self._prepared_for = self.store.version
            self.tokens = torch.zeros(self.store.batch_size, dtype=torch.long, device=self.device)
            self.decoder.attach(self.store, self.job.next_position)
            if self.cuda_graph:
                self._capture()
        self.decoder.step.zero_()

    def step(self, tokens: Tensor) -> Tensor:
        self.steps_done += 1
        if self.steps_done > self.store.spare:
            raise RuntimeError("more steps than the cache has room for")
        if self.graph is None:
            return self.decoder(tokens)
        self.tokens.copy_(tokens)
        self.graph.replay()
        return self.logits

    def cache_size(self) -> CacheSize:
        return CacheSize.of(self.store.filled(self.steps_done))

    def original_size(self) -> CacheSize:
        return self.job.original

    def _checked(self, logits: Tensor) -> Tensor:
        """Return prefill's logits, unless the method turned out to mask keys."""
        if self.job.masks:
            raise Unsupported(f"the method {_MASKS}")
        return logits

    def _capture(self) -> None:
        # Not `torch.cuda.graph`: it empties the allocator's cache, which the next timed pass would refill.
        self.graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(_capture_stream()):
            self.decoder(self.tokens)  # loads the kernels; the first real step overwrites what this stores
            torch.cuda.synchronize()
            self.graph.capture_begin()
            try:
                self.logits = self.decoder(self.tokens)
            finally:
                self.graph.capture_end()


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
