"""transformers' own decoding: one forward call per token, on a cache that grows by copying."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from orchestrator import Unsupported
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.fp8 import Fp8Layer
from tasks.kv.engines.prefill import Prefill, chunk_rows
from tasks.kv.engines.store import Store
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model, hooked
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts


class TransformersEngine(Engine):
    stores_fp8 = True

    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        super().__init__(source, dtype, device)
        self.model = Model(source, dtype, device)
        if device == "cpu":  # which chooses no kernel and caches no memory for each shape
            self.warm_up_steps, self.warm_up_prompts = 2, 1

    def begin(self, prompts: Prompts, steps: int, compressor: Compressor | None) -> None:
        rows = chunk_rows(prompts.tokens)
        if compressor and (Trait.MASKS | Trait.DECODES) in compressor.traits and len(prompts) > rows:
            raise Unsupported(f"{compressor.name} keeps state from prefill, so at most {rows} prompts fit")
        self.cache = DynamicCache()
        store = Store(len(prompts), spare=0)
        self.job = Prefill(self, self.model, self.model.read, prompts, compressor, store)

    def prefill(self) -> Tensor:
        logits = self.job.run()
        self.position = self.job.next_position
        for index, attention in enumerate(self.model.attentions):
            keys, values = self.job.store.layers.pop(index)
            scales = self.job.store.scales.get(index)
            layer = DynamicLayer() if scales is None else Fp8Layer(scales)
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
            self.cache.layers.append(layer)
            if masks := self.job.masks.get(index):
                attention.masked_key_indices = tuple(torch.cat(axis) for axis in zip(*masks, strict=True))
        return logits

    def step(self, tokens: Tensor) -> Tensor:
        position = torch.full((1, 1), self.position, device=tokens.device)
        self.position += 1
        with hooked(self.model.attentions if Trait.DECODES in self.job.traits else [], self._compress):
            output = self.model.lm(
                tokens[:, None], position_ids=position, past_key_values=self.cache, use_cache=True
            )
        return output.logits[:, -1]

    def _compress(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        assert self.job.press is not None
        with self.exposed.running():
            self.job.press.forward_hook(module, args, kwargs, output)

    def cache_size(self) -> CacheSize:
        layers = [(layer.keys, layer.values) for layer in self.cache.layers]
        return CacheSize.of(layers, self.job.store.scales.values())

    def original_size(self) -> CacheSize:
        return self.job.original
