"""A batch of prompts that all have the same layout of text and image tokens."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch


class Span(NamedTuple):
    start: int
    stop: int
    image: bool


def spans_of(is_image: Iterable[bool]) -> tuple[Span, ...]:
    """Return a prompt's runs of text and of images, from what each of its tokens is."""
    spans: list[Span] = []
    for image, run in itertools.groupby(is_image):
        start = spans[-1].stop if spans else 0
        spans.append(Span(start, start + len(list(run)), image))
    return tuple(spans)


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
