"""Reading one request's prompt with the tuned engine's prefill, and compressing it."""

from dataclasses import replace

import torch
from torch import Tensor

from tasks.kv.config import Config
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.methods.compressor import Compressor, build_compressor, check_supported
from tasks.kv.methods.table import Trait
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts, spans_of
from tasks.kv.prompts.images import IMAGE
from tasks.kv.serving.batch import Prefilled
from tasks.kv.serving.transfer import upload

# Presses refuse a prompt that is shorter than their window, and there would be little to gain.
SHORTEST_PRESSED = 128


class PromptReader:
    def __init__(self, config: Config, source: Source, dtype: torch.dtype, device: str) -> None:
        self._config, self._source, self._dtype, self._device = config, source, dtype, torch.device(device)
        self.compressor = build_compressor(config, source, self._prompts([0] * config.input_len), dtype)
        if self.compressor:
            check_supported(self.compressor, config, source, device)
            if config.kv_budget and self.compressor.name == "mlp":
                raise ValueError("mlp's networks merge groups of one size, so it takes no kv_budget here")
        self.engine = TunedEngine(source, dtype, device)
        self.engine.check(self.compressor)

    def __call__(self, ids: list[int], pixels: Tensor | None = None, may_press: bool = True) -> Prefilled:
        """Queue the prefill of a prompt. Its uncompressed cache exists for one layer at a time."""
        engine, prompts = self.engine, self._prompts(ids, pixels)
        engine.begin(prompts, 0, self._compressor_for(prompts, may_press))
        logits = engine.prefill()
        engine.exposed.discard()
        engine.background.discard()
        position = engine.job.next_position
        return Prefilled(engine.store.moved(), logits, position, engine.job.press is not None)

    def _prompts(self, ids: list[int], pixels: Tensor | None = None) -> Prompts:
        tokens = torch.tensor([ids])
        spans = spans_of((tokens[0] == IMAGE).tolist())
        if pixels is not None:
            tokens[tokens == IMAGE] = self._source.config.image_token_id
            pixels = upload(pixels[None], self._device)
        return Prompts(upload(tokens, self._device), spans, pixels)

    def _compressor_for(self, prompts: Prompts, may_press: bool) -> Compressor | None:
        if self.compressor and (prompts.tokens < SHORTEST_PRESSED or not may_press):
            return replace(self.compressor, press=None, traits=Trait.NONE)
        if self.compressor and prompts.pixels is not None:
            check_supported(
                self.compressor, replace(self._config, num_images=1), self._source, self._device.type
            )
            if self.compressor.name == "mlp" and not self._config.num_images:
                raise ValueError("mlp has networks for images only if the server has --num-images")
        if self._config.kv_budget:  # the share to keep then depends on the prompt
            return build_compressor(self._config, self._source, prompts, self._dtype)
        return self.compressor
