"""Prefill for both built-in engines: a few whole prompts at a time.

Each layer's keys and values are compressed and moved to the store as soon as its attention has run, so
the uncompressed cache of the whole batch never exists. `none` takes the same path.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from tasks.kv.engines import fp8
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.overlap import Overlap
from tasks.kv.engines.store import Store
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.presses import parts
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model, Read, hooked
from tasks.kv.prompts.batch import Prompts

# Enough to saturate a GPU, for about 2 GiB of activations in a 7B model.
CHUNK_TOKENS = 16384


def chunk_rows(prompt_len: int) -> int:
    """Prompts are never split, because a press must see all of a prompt to choose from it."""
    return max(1, CHUNK_TOKENS // prompt_len)


class Prefill:
    """Good for one run. Constructing it does the set-up that must not be timed."""

    def __init__(
        self,
        engine: Engine,
        model: Model,
        read: Read,
        prompts: Prompts,
        compressor: Compressor | None,
        store: Store,
        to_fp8: Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]] = fp8.to_fp8,
    ) -> None:
        # Not the engine itself: a cycle would leave its memory and graph to the garbage collector.
        self.exposed, self.background = engine.exposed, engine.background
        self.model, self.read, self.prompts, self.store = model, read, prompts, store
        self.press = compressor.press if compressor else None
        self.is_fp8, self._to_fp8 = bool(compressor and compressor.fp8), to_fp8
        self.traits = compressor.traits if compressor else Trait.NONE
        self.overlap = Overlap() if compressor and compressor.asynchronous else None
        self.original = CacheSize(0, 0)
        self.masks: dict[int, list[tuple[Tensor, ...]]] = {}  # per layer: (row, head, token) indices
        self._first_row = 0
        self._press_context = ExitStack()
        # kvpress reads this with .item() in every layer, which on the device would stall the pipeline.
        self._extras = {"cache_position": torch.arange(prompts.tokens), "spans": prompts.spans}
        for attention in model.attentions:
            attention.masked_key_indices = None
            attention.rotary_emb = model.lm.model.rotary_emb
        if self.press and Trait.REPLAYS in self.traits:
            self._press_context.enter_context(self.press(model.lm))
        elif self.press:
            self.press.post_init_from_model(model.lm)
            for part in parts(self.press):
                getattr(part, "reset", lambda: None)()

    @property
    def next_position(self) -> int:
        """Decoding continues from the prompt's original length, unless the press moved the keys."""
        return self.store.kept(0) if Trait.RENUMBERS in self.traits else self.prompts.tokens

    def run(self, warm_up: bool = False) -> Tensor:
        """Fill the store, and return the last position's logits.

        A warm-up reads only one chunk of each size. That runs every kernel and allocates the whole store,
        but leaves the cache and the logits meaningless.
        """
        with self._attention_kind():
            hidden = self._with_replay() if Trait.REPLAYS in self.traits else self._layer_by_layer(warm_up)
        logits = self.model.lm.lm_head(hidden)
        if self.overlap:
            with self.exposed.running():
                self.overlap.join()
        return logits

    def _layer_by_layer(self, warm_up: bool) -> Tensor:
        """Return each prompt's last hidden state."""
        rows = chunk_rows(self.prompts.tokens)
        states: list[Tensor] = []
        for first in range(0, len(self.prompts), rows):
            chunk = self.prompts[first : first + rows]
            if warm_up and states and len(states[-1]) == len(chunk):
                states.append(states[-1])
                continue
            self._first_row = first
            # A view would keep every position alive.
            states.append(self.read(chunk, self.after_attention)[:, -1].clone())
        return torch.cat(states)

    def after_attention(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        """Compress the layer that has just been read, and move it to the store."""
        layer = kwargs["past_key_values"].layers[module.layer_idx]
        size = CacheSize.of([(layer.keys, layer.values)])
        self.original = CacheSize(size.tokens, self.original.bytes + size.bytes)

        def compress() -> Tensor | None:
            if self.press:
                self.press.forward_hook(module, args, kwargs | self._extras, output)
            return self._quantize(layer)

        if not (self.press or self.is_fp8):
            self._move_to_store(module, layer, None)
        elif self.overlap:
            with self.exposed.running(), self.overlap.job((layer.keys, layer.values, kwargs, output)):
                with self.background.running():
                    scales = compress()
                self._move_to_store(module, layer, scales)
        else:
            with self.exposed.running():
                scales = compress()
            self._move_to_store(module, layer, scales)

    def _quantize(self, layer: Any) -> Tensor | None:
        """If the method asks for it, round a layer to FP8 and return its scales."""
        if not self.is_fp8:
            return None
        layer.keys, layer.values, scales = self._to_fp8(layer.keys, layer.values)
        return scales

    def _move_to_store(self, module: Any, layer: Any, scales: Tensor | None) -> None:
        self.store.write(module.layer_idx, self._first_row, layer.keys, layer.values, scales)
        layer.keys = layer.values = None
        if module.masked_key_indices is not None:
            rows, heads, tokens = module.masked_key_indices
            self.masks.setdefault(module.layer_idx, []).append((rows + self._first_row, heads, tokens))
            module.masked_key_indices = None

    def _with_replay(self) -> Tensor:
        """For presses that run the model themselves: all that follows the first pass is compression."""
        cache = DynamicCache()
        with ExitStack() as timed:

            def after_pass(*_: Any) -> None:
                if not self.original.bytes:
                    self.original = CacheSize.of((layer.keys, layer.values) for layer in cache.layers)
                    timed.enter_context(self.exposed.running())

            with self._press_context, hooked([self.model.lm.model.norm], after_pass):
                hidden = self.model.forward(self.prompts, cache)[:, -1].clone()
            scales = [self._quantize(layer) for layer in cache.layers]
        for module, layer, its_scales in zip(self.model.attentions, cache.layers, scales, strict=True):
            self._move_to_store(module, layer, its_scales)
        return hidden

    @contextmanager
    def _attention_kind(self) -> Iterator[None]:
        config = self.model.lm.config
        config._attn_implementation = "eager" if Trait.EAGER in self.traits else "sdpa"
        try:
            yield
        finally:
            config._attn_implementation = "sdpa"
