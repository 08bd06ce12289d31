"""A batch of prompts that all have the same layout of text and image tokens."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch


class Span(NamedTuple):
    start: int
    stop: int
    image: bool


@dataclass(frozen=True)
class Prompts:
    ids: torch.Tensor  # batch, token
    spans: tuple[Span, ...]
    pixels: torch.Tensor | None = None  # batch, image, channel, height, width

    def __len__(self) -> int:
        return self.ids.shape[0]

    def __getitem__(self, rows: slice) -> "Prompts":
        return replace(self, ids=self.ids[rows], pixels=None if self.pixels is None else self.pixels[rows])

    @property
    def tokens(self) -> int:
        """Text and image tokens in each prompt."""
        return self.ids.shape[1]

    @property
    def image_tokens(self) -> int:
        return sum(span.stop - span.start for span in self.spans if span.image)
