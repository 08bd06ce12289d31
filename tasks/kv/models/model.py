"""One face for text and vision-language models."""

import copy
from typing import Any

import torch

from tasks.kv.models.source import VISION_FAMILIES, Source
from tasks.kv.models.weights import build, skeleton
from tasks.kv.prompts.batch import Prompts


class Model:
    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        self.whole = build(source, dtype, device)
        self.lm = _language_model(self.whole) if source.config.model_type in VISION_FAMILIES else self.whole
        self.attentions = [layer.self_attn for layer in self.lm.model.layers]
        self.lm.config.name_or_path = str(source.folder or source.name)  # some presses load the tokenizer

    def inputs(self, prompts: Prompts) -> dict[str, torch.Tensor]:
        """What the language model takes for `prompts`. With images, this runs the vision tower."""
        if prompts.pixels is None:
            return {"input_ids": prompts.ids}
        pixels = prompts.pixels.to(self.lm.dtype)
        if self.whole.config.model_type == "llava":
            pixels = pixels.flatten(0, 1)
        features = torch.cat(
            list(self.whole.model.get_image_features(pixels, return_dict=True).pooler_output)
        )
        embeds = self.lm.model.embed_tokens(prompts.ids)
        features = features.view(len(embeds), prompts.image_tokens, -1)
        used = 0
        for span in prompts.spans:
            if span.image:
                embeds[:, span.start : span.stop] = features[:, used : used + span.stop - span.start]
                used += span.stop - span.start
        return {"inputs_embeds": embeds}


def _language_model(whole: Any) -> Any:
    """The decoder and head as a plain causal LM that shares their weights, which is what kvpress knows."""
    decoder = whole.model.language_model if hasattr(whole.model, "language_model") else whole.model.text_model
    hollow = copy.deepcopy(decoder.config)
    hollow.num_hidden_layers = 0
    lm = skeleton(hollow, whole.dtype)
    lm.model, lm.lm_head, lm.config = decoder, whole.lm_head, decoder.config
    return lm.eval()
