"""The layers of a Llama-like model as fused kernels, for whole prompts and for one decode step."""

import functools
import importlib
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from orchestrator import Unsupported
from tasks.kv.engines import torch_ops
from tasks.kv.engines.cache import CacheLayer, Rotations
from tasks.kv.models.model import Hook, Model
from tasks.kv.models.weights import fuse
from tasks.kv.prompts.batch import Prompts


class Decoder:
    def __init__(self, model: Model) -> None:
        self._model, lm = model, model.lm
        if lm.config.hidden_act != "silu":
            raise Unsupported(
                f"the tuned engine has no {lm.config.hidden_act} kernel: use engine=transformers"
            )
        on_gpu = lm.device.type == "cuda"
        self.ops = importlib.import_module(f"tasks.kv.engines.{'triton_ops' if on_gpu else 'torch_ops'}")
        self.attend_causally = torch_ops.attend_causally
        self.lm, self.layers, self._eps = lm, list(lm.model.layers), lm.config.rms_norm_eps
        # With few rows, cuBLAS reads a matrix more quickly if it is stored by columns.
        pack = functools.partial(fuse, by_columns=on_gpu)
        self.qkv = [pack(x.self_attn.q_proj, x.self_attn.k_proj, x.self_attn.v_proj) for x in self.layers]
        self.gate_up = [pack(x.mlp.gate_proj, x.mlp.up_proj) for x in self.layers]
        for layer in self.layers:
            pack(layer.self_attn.o_proj)
            pack(layer.mlp.down_proj)

    def expect_many_lengths(self) -> None:
        """Attend without cuDNN, whose plan for each new length of prompt takes longer than the prefill."""
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.attend_causally = self.ops.attend_causally

    def rotation_tables(self, first: int, count: int) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines of `count` positions, as decoding would meet them."""
        rotary, like = self.lm.model.rotary_emb, self.lm.lm_head.weight
        positions = torch.arange(first, first + count, device=self.lm.device)
        # These two choose their frequencies by the largest position in a call.
        at_once = 1 if rotary.rope_type in ("longrope", "dynamic") else count
        tables = [rotary(like, part[None]) for part in positions.split(at_once)]
        return torch.cat([cos[0] for cos, _ in tables]), torch.cat([sin[0] for _, sin in tables])

    def __call__(self, tokens: Tensor, caches: Sequence[CacheLayer], rotations: Rotations) -> Tensor:
        """Append a token to each row, and return the logits. The caller advances lengths and positions.

        No shape or address changes from step to step.
        """

        def attend(index: int, attention: Any, x: Tensor) -> Tensor:
            qkv, cache = F.linear(x, *self.qkv[index]), caches[index]
            queries = self.ops.rotate_and_append(qkv, cache, rotations, norms_of(attention), self._eps)
            return attention.o_proj(self.ops.attend(queries, cache, attention.scaling))

        return self.lm.lm_head(self._through_layers(self.lm.model.embed_tokens(tokens), attend))

    def read(self, prompts: Prompts, after_attention: Hook, skipped: Container[int] = ()) -> Tensor:
        """Do what `Model.read` does. The hook gets what it would get from transformers.

        A warm-up may skip layers, for which the hook gets random keys and values.
        """
        embeds, cache = self._model.embed(prompts), DynamicCache()
        positions = torch.arange(prompts.tokens, device=embeds.device)[None]
        cos, sin = self.lm.model.rotary_emb(embeds, positions)
        shared = {"past_key_values": cache, "position_ids": positions, "position_embeddings": (cos, sin)}
        shared |= {"attention_mask": None, "use_cache": True, "cache_position": positions[0]}

        def attend(index: int, attention: Any, x: Tensor) -> Tensor:
            cache.layers.append(layer := DynamicLayer())
            if index in skipped:
                shape = (len(x), self.lm.config.num_key_value_heads, prompts.tokens, attention.head_dim)
                _hold(layer, x.new_empty(shape).normal_(), x.new_empty(shape).normal_())
                output = x
            else:
                output = attention.o_proj(self._attend_causally(index, attention, x, cos[0], sin[0], layer))
            after_attention(attention, (), shared | {"hidden_states": x}, (output, None))
            return output

        return self._through_layers(embeds, attend, skipped)

    def _attend_causally(
        self, index: int, attention: Any, x: Tensor, cos: Tensor, sin: Tensor, layer: DynamicLayer
    ) -> Tensor:
        """Put the keys and values in `layer`, which alone holds them afterwards, so a press can free them."""
        kv_heads, norms = self.lm.config.num_key_value_heads, norms_of(attention)
        queries, keys, values = self.ops.rotate_prompts(
            F.linear(x, *self.qkv[index]), cos, sin, kv_heads, norms, self._eps
        )
        _hold(layer, keys, values)
        return self.attend_causally(queries, keys, values, attention.scaling)

    def _through_layers(
        self, residual: Tensor, attend: Callable[[int, Any, Tensor], Tensor], skipped: Container[int] = ()
    ) -> Tensor:
        """Return the last layer's normed states. `residual` begins as the embeddings, and is overwritten."""
        ops, eps, x = self.ops, self._eps, None
        for index, layer in enumerate(self.layers):
            x = ops.add_norm(residual, x, layer.input_layernorm.weight, eps)
            x = attend(index, layer.self_attn, x)
            if index not in skipped:
                x = ops.add_norm(residual, x, layer.post_attention_layernorm.weight, eps)
                x = layer.mlp.down_proj(ops.gated_product(x, *self.gate_up[index]))
        return ops.add_norm(residual, x, self.lm.model.norm.weight, eps)


def _hold(layer: DynamicLayer, keys: Tensor, values: Tensor) -> None:
    layer.keys, layer.values = keys, values
    layer.dtype, layer.device, layer.is_initialized = keys.dtype, keys.device, True


def norms_of(attention: Any) -> tuple[Tensor, Tensor] | None:
    return (attention.q_norm.weight, attention.k_norm.weight) if hasattr(attention, "q_norm") else None
