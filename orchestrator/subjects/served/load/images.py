"""Made-up images for prompts, as OpenAI's `image_url` parts."""

import base64
import io
import random
from typing import Any

from orchestrator.subjects.served.load.settings import Images

GRAIN = 8  # pixels between two random colours, which gives a file about the size of a photograph's


def image_parts(images: Images, seed: str) -> list[dict[str, Any]]:
    """Return a prompt's images. Each seed gives others, so that no cache of the server has them."""
    from PIL import Image

    generator, parts = random.Random(seed), []
    coarse = (images.width // GRAIN + 2, images.height // GRAIN + 2)
    for _ in range(images.count):
        colours = Image.frombytes("RGB", coarse, generator.randbytes(3 * coarse[0] * coarse[1]))
        colours.resize((images.width, images.height)).save(file := io.BytesIO(), "JPEG")
        url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts
