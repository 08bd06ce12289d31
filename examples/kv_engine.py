"""Another inference engine under the KV study: transformers and kvpress as they come, on the whole batch.

python sweeps/kv.py --quick method=none,streaming_llm engine=examples/kv_engine.py:PlainEngine
"""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from orchestrator import Unsupported
from tasks.kv.engines.base import CacheSize, Engine


class PlainEngine(Engine):
    def __init__(self, source: Any, dtype: torch.dtype, device: str) -> None:
        super().__init__(source, dtype, device)
        if source.random:
            raise Unsupported("this engine needs a model with weights")
        self.model = AutoModelForCausalLM.from_pretrained(source.folder, dtype=dtype, device_map=device)
        for layer in self.model.model.layers:
            layer.self_attn.rotary_emb = self.model.model.rotary_emb  # some presses look for it there
            layer.self_attn.register_forward_hook(self.compress, with_kwargs=True)

    def begin(self, prompts: Any, steps: int, compressor: Any) -> None:
        if prompts.image_tokens or (compressor and (compressor.traits or compressor.asynchronous)):
            raise Unsupported("this engine runs only text prompts, and plain presses synchronously")
        self.ids, self.position, self.cache = prompts.ids, prompts.tokens, DynamicCache()
        self.press, self.original = compressor and compressor.press, CacheSize(0, 0)
        if self.press:
            self.press.post_init_from_model(self.model)

    def prefill(self) -> torch.Tensor:
        return self.model(self.ids, past_key_values=self.cache, logits_to_keep=1).logits[:, -1]

    def compress(self, module: Any, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if kwargs["hidden_states"].shape[1] == 1:
            return  # a decode step
        layer = self.cache.layers[module.layer_idx]
        size = CacheSize.of([(layer.keys, layer.values)])
        self.original = CacheSize(size.tokens, self.original.bytes + size.bytes)
        if self.press:
            with self.exposed.running():
                self.press.forward_hook(module, args, kwargs, output)

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        position = torch.tensor([[self.position]], device=self.device)
        self.position += 1
        return self.model(tokens[:, None], position_ids=position, past_key_values=self.cache).logits[:, -1]

    def cache_size(self) -> CacheSize:
        return CacheSize.of((layer.keys, layer.values) for layer in self.cache.layers)

    def original_size(self) -> CacheSize:
        return self.original
