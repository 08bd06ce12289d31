"""Numbers, ratios and comparisons as a colleague would say them."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.model.units import convert

MOST_NAMED = 3


def number(value: Any) -> str:
    """Return a float with four significant digits, and anything else as it is."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isfinite(value) and 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def in_handy_unit(time: float, unit: str) -> str:
    """Return "11.88 ms" for 0.01188 s."""
    handy = next((one for one in ("s", "ms", "µs") if abs(convert(time, unit, one)) >= 1), "ns")
    return f"{number(convert(time, unit, handy))} {handy}"


def ratio(value: float) -> str:
    """Return a factor with as few digits as keep a difference from reading as 1.00×."""
    if not 0.1 <= value < 100:
        return f"{value:,.0f}×" if 100 <= value < 1e6 else f"{value:.2g}×"
    if abs(value - 1) < 0.01:
        return f"{value:.3f}×"
    return f"{value:.2f}×" if value < 10 else f"{value:.1f}×"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def and_more(items: Sequence[str], most: int = MOST_NAMED, joint: str = "; ") -> str:
    """Join the first few items, and count the rest."""
    rest = len(items) - most
    return joint.join(items[:most]) + (f", and {rest:,} more" if rest > 0 else "")


def listed(names: Sequence[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def bracketed(speedup: float | None, low: float | None, high: float | None) -> str:
    """Return a speedup for a table's cell: "1.111× [1.109, 1.114]"."""
    if speedup is None:
        return ""
    return f"{speedup:.3f}×" + ("" if low is None else f" [{low:.3f}, {high:.3f}]")
