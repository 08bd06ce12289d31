"""`--take` and `--skip`: what to make of a metric that one process gives several times."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median, quantiles
from typing import Any

from orchestrator.errors import BadInput, unknown

EVERY = ""  # in place of a name: the metrics that have no choice of their own
WAYS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "median": median,
    "mean": fmean,
    "p95": lambda values: quantiles(values, n=20, method="inclusive")[-1],
    "min": min,
    "max": max,
    "sum": sum,
    "last": lambda values: values[-1],
}
MARKS = ("point", "comma")


class NeedsChoice(Exception):
    """The output can be read in several ways, and only the user knows which is meant. It stops the sweep."""


class NotPrinted(Exception):
    """The command ended well, but without a usable value of a metric that was asked for."""


@dataclass(frozen=True)
class Reading:
    """How to read a command's numbers."""

    take: Mapping[str, str] = field(default_factory=dict)  # by metric, or for `EVERY` one
    skip: int = 0
    decimal: str | None = None
    needed: frozenset[str] = frozenset()  # the metrics that must have a value. Others may stay a series

    def facts(self) -> dict[str, str]:
        """Return the choices that were made, for a recipe."""
        ways = " ".join(f"{name}={way}" if name else way for name, way in sorted(self.take.items()))
        given = {"--take": ways, "--skip": self.skip, "--decimal": self.decimal}
        return {flag: str(value) for flag, value in given.items() if value}

    def way(self, name: str) -> str | None:
        return self.take.get(name) or self.take.get(EVERY)

    def asks_for(self, name: str) -> bool:
        return name in self.needed or name in self.take

    def taken(self, columns: Mapping[str, Sequence[Any]], advice: str = "") -> dict[str, Any]:
        """Return one value for each metric. One that has none is left out, unless it was asked for."""
        has_steps = any(len(values) > 1 for values in columns.values())
        found = {}
        for name, values in columns.items():
            is_summary = len(values) == 1 and (has_steps or name not in self.needed)
            try:
                found[name] = values[0] if is_summary else self._one(name, values, advice)
            except (NeedsChoice, NotPrinted):
                if self.asks_for(name):
                    raise
        return found

    def _one(self, name: str, every: Sequence[Any], advice: str) -> Any:
        values, way = every[self.skip :], self.way(name)
        if not values:
            raise NotPrinted(f"--skip {self.skip} leaves none of the {len(every)} values of {name}")
        if way == "last" or len(values) == 1:
            return values[-1]
        others = [value for value in values if not is_numeric(value)]
        is_constant = all(value == values[0] or repr(value) == repr(values[0]) for value in values)
        if is_constant and (others or way != "sum"):
            return values[0]
        if not way:
            shown = values if len(values) <= 4 else [*values[:2], "…", values[-1]]
            raise NeedsChoice(
                f"{name} has {len(values)} values in one trial ({', '.join(map(str, shown))}). Say which "
                f"counts with --take HOW or --take {name}=HOW, where HOW is one of {', '.join(WAYS)}. "
                f"--skip N drops the first N{advice}"
            )
        if others:
            raise NotPrinted(f"{name} has no {way}, since {others[0]!r} is no number")
        return math.nan if any(map(math.isnan, values)) else WAYS[way](values)


def is_numeric(value: Any) -> bool:
    return type(value) in (int, float)


def series_among(columns: Mapping[str, Sequence[Any]]) -> dict[str, list[float]]:
    """Return the columns that hold several numbers, with NaN for what is none."""
    return {
        name: [float(value) if is_numeric(value) else math.nan for value in values]
        for name, values in columns.items()
        if len(values) > 1 and any(map(is_numeric, values))
    }


def wanted(take: Iterable[str] = (), skip: str | None = None, decimal: str | None = None) -> Reading:
    """Check the three options. Each item of `take` is HOW or NAME=HOW."""
    ways: dict[str, str] = {}
    for item in take:
        name, _, way = (part.strip() for part in item.rpartition("="))
        if way not in WAYS:
            raise BadInput(f"--take {item}: {unknown('way', way, WAYS)}")
        if ways.setdefault(name, way) != way:
            raise BadInput(f"--take gives both {ways[name]} and {way} for {name or 'every metric'}")
    if skip is not None and not skip.isdecimal():
        raise BadInput(f"--skip takes a whole number from 0, not {skip!r}")
    if decimal not in (None, *MARKS):
        raise BadInput(f"--decimal takes point or comma, not {decimal!r}")
    return Reading(ways, int(skip or 0), decimal)
