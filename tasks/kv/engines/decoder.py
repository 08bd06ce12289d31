"""One decode step of a Llama-like model, with no shape or address that changes from step to step."""

import importlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from orchestrator import Unsupported
from tasks.kv.engines.store import Store
from tasks.kv.models.weights import fuse


class Decoder:
    def __init__(self, lm: Any) -> None:
        if lm.config.hidden_act != "silu":
            raise Unsupported(
                f"the tuned engine has no {lm.config.hidden_act} kernel: use engine=transformers"
            )
        on_gpu = lm.device.type == "cuda"
        self.ops = importlib.import_module(f"tasks.kv.engines.{'triton_ops' if on_gpu else 'torch_ops'}")
        self.lm, self.layers = lm, list(lm.model.layers)
        self.qkv = [fuse(x.self_attn.q_proj, x.self_attn.k_proj, x.self_attn.v_proj) for x in self.layers]
        self.gate_up = [fuse(x.mlp.gate_proj, x.mlp.up_proj) for x in self.layers]
        self.step = torch.zeros((), dtype=torch.int32, device=lm.device)  # on the device, for the graph

    def attach(self, store: Store, first_position: int) -> None:
        """Get set to decode into `store`, and compute the rotation of every position to come."""
        self.store = store
        positions = torch.arange(first_position, first_position + store.spare, device=self.lm.device)
        # One at a time, as decoding meets them: `longrope` and `dynamic` choose their frequencies by the
        # largest position in a call.
        rotary, like = self.lm.model.rotary_emb, self.lm.lm_head.weight
        rotations = [rotary(like, position.view(1, 1)) for position in positions]
        self.cos = torch.cat([cos[0] for cos, _ in rotations])
        self.sin = torch.cat([sin[0] for _, sin in rotations])
        self.step.zero_()

    def __call__(self, tokens: Tensor) -> Tensor:
        ops, eps = self.ops, self.lm.config.rms_norm_eps
        residual, x = self.lm.model.embed_tokens(tokens), None
        for index, layer in enumerate(self.layers):
            attention, kept = layer.self_attn, self.store.kept(index)
            keys, values = self.store.layers[index]
            norms = (
                (attention.q_norm.weight, attention.k_norm.weight) if hasattr(attention, "q_norm") else None
            )
            qkv = F.linear(ops.add_norm(residual, x, layer.input_layernorm.weight, eps), *self.qkv[index])
            queries = ops.rotate_and_append(
                qkv, keys, values, kept, self.step, self.cos, self.sin, norms, eps
            )
            x = attention.o_proj(ops.attend(queries, keys, values, kept, self.step, attention.scaling))
            x = ops.add_norm(residual, x, layer.post_attention_layernorm.weight, eps)
            x = layer.mlp.down_proj(ops.gate(F.linear(x, *self.gate_up[index])))
        self.step += 1
        return self.lm.lm_head(ops.add_norm(residual, x, self.lm.model.norm.weight, eps))
