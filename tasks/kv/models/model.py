"""One face for text and vision-language models."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers import DynamicCache

from tasks.kv.models.source import VISION_FAMILIES, Source
from tasks.kv.models.weights import build, skeleton
from tasks.kv.prompts.batch import Prompts

Hook = Callable[[Any, Any, dict[str, Any], Any], None]  # of a module, its args and kwargs, and its output
Read = Callable[[Prompts, Hook], torch.Tensor]  # as `Model.read`


class Model:
    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        self.whole = build(source, dtype, device)
        self.lm = _language_model(self.whole) if source.config.model_type in VISION_FAMILIES else self.whole
        self.attentions = [layer.self_attn for layer in self.lm.model.layers]
        self.lm.config.name_or_path = str(source.folder or source.name)  # some presses load the tokenizer

    def read(self, prompts: Prompts, after_attention: Hook) -> torch.Tensor:
        """Run transformers' layers over whole prompts, and return the last one's normed states."""
        with hooked(self.attentions, after_attention):
            return self.forward(prompts, DynamicCache())

    def forward(self, prompts: Prompts, cache: DynamicCache) -> torch.Tensor:
        # Some presses look for the ids.
        has_images = prompts.pixels is not None
        inputs = {"inputs_embeds": self.embed(prompts)} if has_images else {"input_ids": prompts.ids}
        return self.lm.model(**inputs, past_key_values=cache, use_cache=True).last_hidden_state

    def embed(self, prompts: Prompts) -> torch.Tensor:
        """Return what the first layer takes. With images, this runs the vision tower."""
        if prompts.pixels is None:
            return self.lm.model.embed_tokens(prompts.ids)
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
        return embeds


@contextmanager
def hooked(modules: list[Any], hook: Hook) -> Iterator[None]:
    with ExitStack() as handles:
        for module in modules:
            handles.enter_context(module.register_forward_hook(hook, with_kwargs=True))
        yield


def _language_model(whole: Any) -> Any:
    """The decoder and head as a plain causal LM that shares their weights, which is what kvpress knows."""
    decoder = whole.model.language_model if hasattr(whole.model, "language_model") else whole.model.text_model
    hollow = copy.deepcopy(decoder.config)
    hollow.num_hidden_layers = 0
    lm = skeleton(hollow, whole.dtype)
    lm.model, lm.lm_head, lm.config = decoder, whole.lm_head, decoder.config
    return lm.eval()
