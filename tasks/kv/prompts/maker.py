"""Turning text and pictures into batches with exactly `input_len` text tokens per prompt."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from tasks.kv.models.source import Source
from tasks.kv.prompts import synthetic
from tasks.kv.prompts.batch import Prompts, spans_of
from tasks.kv.prompts.files import Passage, read_passages
from tasks.kv.prompts.images import IMAGE, image_ids, pixels_of, read_picture


class Row(NamedTuple):
    ids: list[int]
    images: tuple[Path, ...] = ()


class PromptMaker:
    def __init__(
        self, source: Source, input_len: int, num_images: int, file: str | None, device: str
    ) -> None:
        self.source, self.num_images, self.file, self.device = source, num_images, file, device
        if file and source.tokenizer is None:
            raise ValueError(f"{source.name} has no tokenizer, so it cannot read {file}")
        self.opening = self._opening()
        fixed = sum(token != IMAGE for token in self.opening)
        self.room = input_len - fixed  # tokens left for the text itself
        if self.room < 1:
            raise ValueError(f"input_len {input_len} leaves no room after {fixed} start and marker tokens")

    def encode(self, text: str) -> list[int]:
        return self.source.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def rows(self, count: int) -> list[Row]:
        """Up to `count` different rows: a short file gives fewer."""
        if self.file:
            rows = list(itertools.islice(self._cut(read_passages(Path(self.file))), count))
            if not rows:
                raise ValueError(f"{self.file} is too short for one prompt of {self.room} tokens")
            return rows
        if self.source.tokenizer is None:
            ids = np.random.default_rng(0).integers(
                self.source.text_config.vocab_size, size=(count, self.room)
            )
            return [Row(row) for row in ids.tolist()]
        return [Row(self.encode(synthetic.prose(seed, self.room))[: self.room]) for seed in range(count)]

    def batch(self, batch_size: int) -> Prompts:
        return self.assemble(list(itertools.islice(itertools.cycle(self.rows(batch_size)), batch_size)))

    def assemble(self, rows: list[Row]) -> Prompts:
        ids = np.array([self.opening + row.ids for row in rows])
        spans, pixels = spans_of((ids[0] == IMAGE).tolist()), None
        if self.num_images:
            ids[ids == IMAGE] = self.source.config.image_token_id
            pixels = self._pixels(rows).to(self.device)
        return Prompts(torch.from_numpy(ids).to(self.device), spans, pixels)

    def _opening(self) -> list[int]:
        """The start token and the images."""
        tokenizer = self.source.tokenizer
        start = tokenizer.encode("") if tokenizer else [self.source.text_config.bos_token_id or 0]
        if not self.num_images:
            return start
        if not start and tokenizer.bos_token_id is not None:
            start = [tokenizer.bos_token_id]
        return start + image_ids(self.source) * self.num_images

    def _cut(self, passages: list[Passage]) -> Iterator[Row]:
        """Cut a single passage into consecutive rows. With several, start each row at a new passage."""
        ids: list[int] = []
        for passage in passages:
            if not ids:
                images = passage.images
            ids += self.encode(("\n\n" if ids else "") + passage.text)
            if len(ids) >= self.room:
                starts = range(0, len(ids) - self.room + 1, self.room) if len(passages) == 1 else [0]
                yield from (Row(ids[start : start + self.room], images) for start in starts)
                ids = []

    def _pixels(self, rows: list[Row]) -> torch.Tensor:
        size = self.source.config.vision_config.image_size
        pictures = []
        for number, row in enumerate(rows):
            if 0 < len(row.images) < self.num_images:
                raise ValueError(f"{self.file}: the record with {row.images[0].name} has too few images")
            pictures += [_open(path) for path in row.images[: self.num_images]] or [
                synthetic.picture(number * self.num_images + i, size) for i in range(self.num_images)
            ]
        return pixels_of(self.source, pictures).unflatten(0, (len(rows), self.num_images))


def _open(path: Path) -> Image.Image:
    try:
        return read_picture(path)
    except OSError as error:
        raise ValueError(f"cannot read the image {path}: {error}") from error
