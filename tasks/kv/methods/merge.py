"""Merging each group of neighbouring keys and values into one: by their mean, or by small networks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from kvpress import BasePress
from torch import Tensor, nn

from tasks.kv.prompts.batch import Span

# Attention parks its spare weight on the first token. Merging it away ruins any compressor.
SINK_TOKENS = 1


class Merger(nn.Module):
    """Merges one layer's text or image tokens. With `out` at zero it computes the group's mean."""

    def __init__(self, heads: int, head_dim: int, group_size: int) -> None:
        super().__init__()
        self.read_keys = nn.Linear(group_size * head_dim, head_dim, bias=False)
        self.read_values = nn.Linear(group_size * head_dim, head_dim, bias=False)
        self.head_bias = nn.Parameter(torch.zeros(heads, 1, head_dim))
        self.out = nn.Linear(head_dim, 2 * group_size + 2 * head_dim)

    def forward(self, keys: Tensor, values: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """keys, values: (batch, head, group, member, dim). cos, sin: (group, dim) at each group's start."""
        size, dim = keys.shape[-2:]
        # The network sees every group as if it stood at position 0, so it serves prompts of any length.
        local_keys = _rotate(keys, cos[:, None], -sin[:, None])
        hidden = F.gelu(
            F.rms_norm(self.read_keys(local_keys.flatten(-2)), (dim,))
            + F.rms_norm(self.read_values(values.flatten(-2)), (dim,))
            + self.head_bias
        )
        key_mix, value_mix, key_shift, value_shift = self.out(hidden).split([size, size, dim, dim], dim=-1)
        return _blend(keys, key_mix, _rotate(key_shift, cos, sin)), _blend(values, value_mix, value_shift)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.addcmul(x * cos, torch.cat([-second, first], dim=-1), sin)


def _blend(members: Tensor, mix: Tensor, shift: Tensor) -> Tensor:
    merged = (members * mix.softmax(-1)[..., None]).sum(-2)
    # Layers differ a hundredfold in scale; a shift relative to it lets one learning rate suit all.
    scale = torch.linalg.vector_norm(merged, dim=-1, keepdim=True) * merged.shape[-1] ** -0.5
    return torch.addcmul(merged, shift, scale)


def make_networks(kinds: Sequence[str], layers: int, heads: int, head_dim: int, group: int) -> nn.ModuleDict:
    """One `Merger` for each kind of token ("text", "image") and each layer."""
    return nn.ModuleDict(
        {kind: nn.ModuleList(Merger(heads, head_dim, group) for _ in range(layers)) for kind in kinds}
    )


def plan(spans: Sequence[Span], group_size: int) -> Iterator[tuple[Span, bool]]:
    """The prompt in pieces, each with whether it is merged. No group mixes text and image tokens."""
    for span in spans:
        start = min(max(span.start, SINK_TOKENS), span.stop)
        stop = span.stop - (span.stop - start) % group_size
        for low, high, merged in ((span.start, start, False), (start, stop, True), (stop, span.stop, False)):
            if high > low:
                yield Span(low, high, span.image), merged


def merged_len(spans: Sequence[Span], group_size: int) -> int:
    pieces = plan(spans, group_size)
    return sum((piece.stop - piece.start) // (group_size if merged else 1) for piece, merged in pieces)


@dataclass
class MergePress(BasePress):
    group_size: int
    networks: Any = None  # from `make_networks`; without them, groups are averaged

    def compress(
        self, module: Any, hidden_states: Any, keys: Tensor, values: Tensor, attentions: Any, kwargs: dict
    ) -> tuple[Tensor, Tensor]:
        cos, sin = kwargs["position_embeddings"]
        pieces = []
        for piece, merged in plan(kwargs.get("spans", [Span(0, keys.shape[2], False)]), self.group_size):
            k, v = keys[:, :, piece.start : piece.stop], values[:, :, piece.start : piece.stop]
            if merged:
                k, v = k.unflatten(2, (-1, self.group_size)), v.unflatten(2, (-1, self.group_size))
                if self.networks is None:
                    k, v = k.mean(-2), v.mean(-2)
                else:
                    starts = slice(piece.start, piece.stop, self.group_size)
                    merger = self.networks["image" if piece.image else "text"][module.layer_idx]
                    k, v = merger(k, v, cos[0, starts], sin[0, starts])
            pieces.append((k, v))
        return torch.cat([k for k, _ in pieces], dim=2), torch.cat([v for _, v in pieces], dim=2)
