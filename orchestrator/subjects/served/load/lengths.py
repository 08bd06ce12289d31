"""The lengths of prompts or answers: one number, or a distribution."""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any

from orchestrator.model.values import is_number

FORM = "a whole number from 1, or {mean:, stdev:}, or {min:, max:}"


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def is_lengths(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return is_count(value)
    ends = {key: end for key, end in value.items() if key in ("min", "max")}
    if not all(map(is_count, ends.values())):
        return False
    least, most = ends.get("min", 1), ends.get("max", math.inf)
    if value.keys() - ends.keys() != {"mean", "stdev"}:
        return value.keys() == {"min", "max"} and least <= most
    mean, stdev = value["mean"], value["stdev"]
    return is_number(mean) and is_number(stdev) and least <= mean <= most and stdev >= 0


@dataclass(frozen=True)
class Lengths:
    """Log-normal if it has a mean, as real lengths nearly are, and cut off at its ends. Otherwise uniform."""

    mean: float | None = None
    stdev: float = 0
    min: int = 1
    max: float = math.inf

    @staticmethod
    def of(value: Any) -> "Lengths":
        return Lengths(**value) if isinstance(value, Mapping) else Lengths(min=value, max=value)

    @property
    def typical(self) -> int:
        return round(self.mean or (self.min + self.max) / 2)

    @property
    def is_fixed(self) -> bool:
        return self.min == self.max or (self.mean is not None and not self.stdev)

    def quantile(self, share: float) -> int:
        if self.mean is None:
            return self.min + int(share * (self.max - self.min + 1))
        variance = math.log1p((self.stdev / self.mean) ** 2)
        length = self.mean * math.exp(math.sqrt(variance) * NormalDist().inv_cdf(share) - variance / 2)
        return int(min(max(round(length), self.min), self.max))

    def by_index(self, seed: str, count: int) -> Callable[[int], int]:
        """Return each request's length. Those of the warm-up, whose indexes are negative, are typical.

        Any `count` in a row are the distribution's quantiles, shuffled. So all loads have the same work.
        """

        @cache
        def order(turn: int) -> list[int]:
            return random.Random(f"{seed} {turn}").sample(range(count), count)

        def length(index: int) -> int:
            turn, place = divmod(index, count)
            return self.typical if index < 0 else self.quantile((order(turn)[place] + 0.5) / count)

        return length
