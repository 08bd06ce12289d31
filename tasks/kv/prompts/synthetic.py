"""Made-up text and pictures, the same in every process."""

import random

from PIL import Image, ImageDraw

_WHO = ["The baker", "A sailor", "The old clerk", "Our neighbour", "The doctor", "A student", "The gardener"]
_DID = ["carried", "painted", "repaired", "sold", "found", "measured", "borrowed", "described", "packed"]
_KIND = ["wooden", "heavy", "blue", "broken", "narrow", "golden", "plain", "dusty", "round", "new"]
_WHAT = ["chair", "lantern", "basket", "clock", "ladder", "map", "kettle", "violin", "wheel", "blanket"]
_WHERE = ["by the river", "at the market", "in the cellar", "near the station", "on the hill", "at school"]
_WHEN = ["before dawn", "on Monday", "after the storm", "last winter", "at noon", "during the fair"]


def prose(seed: int, words: int) -> str:
    """Plain English of at least `words` words. Random tokens would make quality figures meaningless."""
    pick = random.Random(seed).choice
    return " ".join(
        f"{pick(_WHO)} {pick(_DID)} the {pick(_KIND)} {pick(_WHAT)} {pick(_WHERE)} {pick(_WHEN)}."
        for _ in range(words // 10 + 1)
    )


def picture(seed: int, size: int) -> Image.Image:
    """A few coloured discs and boxes."""
    rng = random.Random(seed)

    def colour() -> tuple[int, ...]:
        return tuple(rng.randrange(256) for _ in range(3))

    image = Image.new("RGB", (size, size), colour())
    draw = ImageDraw.Draw(image)
    for _ in range(4):
        x, y, side = (rng.uniform(0.1, 0.6) * size for _ in range(3))
        rng.choice([draw.ellipse, draw.rectangle])((x, y, x + side, y + side), fill=colour())
    return image
