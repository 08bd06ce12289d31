"""A transformers model's prefill, in a form that a CUDA graph can hold."""

from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface

# For an attention under a name of its own, transformers builds no mask. Otherwise it asks the GPU whether it
# needs one, and in a graph's capture always builds it, which rules out the fast kernels.
_WITHOUT_MASK = "causal_without_mask"
AttentionInterface.register(_WITHOUT_MASK, AttentionInterface()["sdpa"])


class LastLogits(nn.Module):
    """Returns only each prompt's last logits: those of all positions would outweigh the weights."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        config, usual = self.model.config, self.model.config._attn_implementation
        if usual == "sdpa" and self._sees_all_earlier(tokens.shape[1]):
            config._attn_implementation = _WITHOUT_MASK
        try:
            return self.model(tokens, use_cache=False, logits_to_keep=1).logits
        finally:
            config._attn_implementation = usual

    def _sees_all_earlier(self, length: int) -> bool:
        config = self.model.config.get_text_config()
        windows = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
        return self.model.is_backend_compatible() and all(not one or length <= one for one in windows)
