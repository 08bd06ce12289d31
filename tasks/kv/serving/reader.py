"""Reading requests' prompts with the tuned engine's prefill, and compressing them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tasks.kv.config import Config
from tasks.kv.engines.prefill import Prefill
from tasks.kv.engines.store import Store
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.methods.compressor import Compressor, build_compressor, check_supported
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import hooked
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts, spans_of
from tasks.kv.prompts.images import IMAGE
from tasks.kv.serving.batch import Prefilled
from tasks.kv.serving.together import can_share, run_together
from tasks.kv.serving.transfer import upload
from tasks.kv.stopwatch import Stopwatch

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
        self.engine.decoder.expect_many_lengths()
        # Nobody reads their times here, and the host's clock costs less than the GPU's events.
        self.engine.exposed = self.engine.background = Stopwatch("cpu")
        self.engine.check(self.compressor)
        self.reads_together = can_share(self.engine.model, self.compressor)

    def __call__(self, ids: list[int], pixels: Tensor | None = None, may_press: bool = True) -> Prefilled:
        """Queue the prefill of a prompt. Its uncompressed cache exists for one layer at a time."""
        engine, prompts = self.engine, self._prompts(ids, pixels)
        engine.begin(prompts, 0, self._compressor_for(prompts, may_press))
        logits = engine.prefill()
        return self._prefilled(engine.job, logits)

    def together(self, prompts: Sequence[list[int]], may_press: Sequence[bool]) -> list[Prefilled]:
        """Queue the prefill of several prompts without images, in one pass. It needs `reads_together`."""
        engine = self.engine
        jobs = [
            engine.prefill_job(one, self._compressor_for(one, may), Store(1, spare=0))
            for one, may in zip(map(self._prompts, prompts), may_press, strict=True)
        ]
        return list(map(self._prefilled, jobs, run_together(engine.model, jobs).split(1)))

    def pausing(self, pause: Callable[[float], None]) -> AbstractContextManager[None]:
        """Call `pause` after each layer of a prefill, with the layer's work in tokens of a whole prefill."""
        layers = self.engine.decoder.layers

        def after_layer(module: Any, args: Any, kwargs: Any, output: Tensor) -> None:
            if output.ndim == 3:  # a decode step, as in a pause, has no axis of tokens
                pause(output.shape[:2].numel() / len(layers))

        # Both transformers' layers and the fused ones end with this module.
        return hooked([layer.mlp.down_proj for layer in layers], after_layer)

    def _prefilled(self, job: Prefill, logits: Tensor) -> Prefilled:
        self.engine.exposed.discard()
        position = job.next_position
        return Prefilled(job.store.moved(), logits, position, job.press is not None)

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
