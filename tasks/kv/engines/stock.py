"""transformers' own decoding: one forward call per token, on a cache that grows by copying."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from orchestrator import Unsupported
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.prefill import Prefill, chunk_rows, hooked
from tasks.kv.engines.store import Store
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts


class TransformersEngine(Engine):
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
        self.job = Prefill(self, self.model, prompts, compressor, Store(len(prompts), spare=0))

    def prefill(self) -> Tensor:
        logits = self.job.run()
        self.position = self.job.next_position
        for index, attention in enumerate(self.model.attentions):
            keys, values = self.job.store.layers.pop(index)
            self.cache.update(keys[:, :, :0], values[:, :, :0], index)  # makes the layer without a copy
            self.cache.layers[index].keys, self.cache.layers[index].values = keys, values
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
        return CacheSize.of((layer.keys, layer.values) for layer in self.cache.layers)

    def original_size(self) -> CacheSize:
        return self.job.original
