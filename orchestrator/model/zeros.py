"""Whether a trailing zero is padding, as in 0.05,0.10, or part of a version, as in 3.9,3.10."""

import re
from collections.abc import Sequence

DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
PADDED = re.compile(r"(-?[0-9]+)\.([0-9]+0)")


def version_among(axis: str, texts: Sequence[str]) -> str | None:
    """Return a value that ends in 0 and is, by its axis's name or by its neighbours, a version."""
    for text in texts:
        if not (match := PADDED.fullmatch(text)):
            continue
        major, minor = match[1], int(match[2])
        neighbours = {f"{major}.{minor + step}" for step in (-2, -1, 1, 2)} | {str(float(text))}
        if "version" in axis.lower() or (minor and not neighbours.isdisjoint(texts)):
            return text
    return None


def are_padded_numbers(axis: str, texts: Sequence[str]) -> bool:
    """Return whether the values are surely numbers, although some have trailing zeros."""
    if not all(map(DECIMAL.fullmatch, texts)) or version_among(axis, texts):
        return False
    if len({float(text) for text in texts}) < len(set(texts)):
        return False
    padded = [text for text in texts if PADDED.fullmatch(text)]
    return all(abs(float(text)) < 1 for text in padded) or any(float(text).is_integer() for text in padded)
