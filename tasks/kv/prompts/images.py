"""How an image enters a prompt: its tokens and its pixels. Each is one tile."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps

from tasks.kv.models.source import Source

IMAGE = -1  # stands for an image token until a batch is built


def image_ids(source: Source) -> list[int]:
    """Return the tokens of one image, marked as the model's own processor marks them."""
    ids, tokenizer = [IMAGE] * source.tokens_per_image, source.tokenizer
    if not tokenizer or source.config.model_type != "idefics3":
        return ids
    border, whole = tokenizer.convert_tokens_to_ids(["<fake_token_around_image>", "<global-img>"])
    return [border, whole, *ids, border]


def pixels_of(source: Source, pictures: Sequence[Image.Image]) -> torch.Tensor:
    """Return what the vision tower takes: (image, channel, height, width)."""
    size = source.config.vision_config.image_size
    if processor := source.image_processor:
        pixels = processor(list(pictures), return_tensors="pt")["pixel_values"]
    elif not source.random:
        raise ValueError(f"{source.name} has no preprocessor_config.json, so it cannot read images")
    else:
        array = np.stack([np.asarray(picture.resize((size, size))) for picture in pictures])
        pixels = torch.from_numpy(array).permute(0, 3, 1, 2) / 127.5 - 1
    return pixels.reshape(len(pictures), 3, size, size)


def read_picture(file: Path | IO[bytes], formats: tuple[str, ...] | None = None) -> Image.Image:
    """Return it upright and in RGB. Raise `OSError` if it is no image."""
    with Image.open(file, formats=formats) as image:
        return ImageOps.exif_transpose(image).convert("RGB")
