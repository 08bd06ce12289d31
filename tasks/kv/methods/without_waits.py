"""Presses that keep the tokens that kvpress's do, without making the host wait for the GPU in each layer.

kvpress's read their largest score back, and copy small tensors to the GPU. Each time, the GPU runs dry, which
costs more than the press's kernels.
"""

import functools
from typing import Any

import kvpress
import torch
import torch.nn.functional as F
from kvpress.utils import get_prerope_query_states
from torch import Tensor
from transformers.models.llama.modeling_llama import rotate_half


class SnapKV(kvpress.SnapKVPress):
    def score(
        self, module: Any, hidden_states: Tensor, keys: Tensor, values: Tensor, attentions: Any, kwargs: Any
    ) -> Tensor:
        (rows, heads, tokens, dim), window = keys.shape, self.window_size
        if attentions is not None or hidden_states.shape[1] <= window:
            return super().score(module, hidden_states, keys, values, attentions, kwargs)
        cos, sin = (table[:, None, -window:] for table in kwargs["position_embeddings"])
        queries = get_prerope_query_states(module, hidden_states[:, -window:])
        grouped = (queries * cos + rotate_half(queries) * sin).reshape(rows, heads, -1, dim)
        logits = (grouped @ keys.mT).view(rows, -1, window, tokens).div_(dim**0.5)
        logits[..., -window:].masked_fill_(future(window, keys.device), -torch.inf)
        attended = logits.softmax(-1)[..., :-window].mean(-2)
        smooth = F.avg_pool1d(attended, self.kernel_size, 1, self.kernel_size // 2)
        earlier = smooth if smooth.shape[1] == heads else smooth.unflatten(1, (heads, -1)).mean(2)
        return torch.cat([earlier, above(earlier, window)], -1)


class ExpectedAttention(kvpress.ExpectedAttentionPress):
    def apply_avg_rope(self, module: Any, mu: Tensor, cov: Any, q_len: int) -> tuple[Tensor, Any]:
        future = torch.arange(q_len, q_len + self.n_future_positions, device=mu.device)
        cos, sin = (table[0].mean(0) for table in module.rotary_emb(mu, future[None]))
        half = len(cos) // 2
        rotation = cos.diag() + sin[:half].diag(-half) - sin[half:].diag(half)
        return mu @ rotation.T, None if cov is None else rotation @ (cov @ rotation.T)

    def score(
        self, module: Any, hidden_states: Tensor, keys: Tensor, values: Tensor, attentions: Any, kwargs: Any
    ) -> Tensor:
        (_, heads, tokens, dim), sinks = keys.shape, self.n_sink
        if tokens <= sinks:
            return super().score(module, hidden_states, keys, values, attentions, kwargs)
        mean, covariance = self.get_query_statistics(module, hidden_states)
        columns = keys[:, :, sinks:].repeat_interleave(mean.shape[1] // heads, 1).mT
        logits = (mean[:, :, None] @ columns)[:, :, 0] / dim**0.5
        if self.use_covariance:
            logits += torch.einsum("rhat,rhab,rhbt->rht", columns, covariance, columns) / dim / 2
        later = logits.softmax(-1).unflatten(1, (heads, -1)).mean(2)
        if self.use_vnorm:
            later = (later + self.epsilon) * values[:, :, sinks:].norm(dim=-1)
        return torch.cat([above(later, sinks), later], -1)


@functools.cache
def future(tokens: int, device: torch.device) -> Tensor:
    """Return which of the last keys come after each of the last queries."""
    return torch.ones(tokens, tokens, dtype=torch.bool, device=device).triu(1)


def above(scores: Tensor, tokens: int) -> Tensor:
    """Return scores for so many tokens that must be kept."""
    return (scores.max() + 1).expand(*scores.shape[:2], tokens)


IN_PLACE_OF = {kvpress.SnapKVPress: SnapKV, kvpress.ExpectedAttentionPress: ExpectedAttention}
