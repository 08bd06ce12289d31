"""Numbers, ratios and comparisons as a colleague would say them."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.model.units import convert
from orchestrator.stats.verdict import Speedup, Verdict

MOST_NAMED = 3
FEWEST_TIMES = 1.5  # a smaller factor is said in percent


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


def size(speedup: float, digits: int = 0) -> str:
    """Return how far a speedup is from 1, whichever way: "9.2×" or "12%". `digits` adds precision."""
    factor = max(speedup, 1 / speedup) if speedup else math.inf
    if factor >= 100:
        return ratio(factor)
    if factor >= FEWEST_TIMES:
        return f"{factor:.{1 + digits}f}×"
    percent = 100 * (factor - 1)
    return f"{percent:.{digits + (percent < 9.5) + (0 < percent < 0.05)}f}%"


def change(speedup: float, digits: int = 0) -> str:
    """Return "9.2× slower" for 0.109, or "12% faster" for 1.12."""
    return f"{size(speedup, digits)} {'faster' if speedup >= 1 else 'slower'}"


def span(low: float, high: float) -> str:
    """Return an interval of speedups: "between 3% slower and 5% faster", or "between 8% and 9% faster"."""
    digits = next((digits for digits in range(3) if change(low, digits) != change(high, digits)), 0)
    if low < 1 <= high:
        return f"between {change(low, digits)} and {change(high, digits)}"
    nearer, further = (low, high) if low >= 1 else (high, low)
    return f"between {size(nearer, digits)} and {change(further, digits)}"


def known(speedup: Speedup) -> str:
    """Return what is known of a speedup, to follow "it is"."""
    if speedup.ratio is None:
        sides = {Verdict.FASTER: "better", Verdict.SLOWER: "worse", Verdict.SAME: "the same"}
        return sides.get(speedup.verdict, "not shown to differ")
    if speedup.low is None or speedup.high is None:
        return f"{change(speedup.ratio)}, measured once"
    return span(speedup.low, speedup.high) if speedup.verdict.is_tie else change(speedup.ratio)


def times(speedup: Speedup) -> str:
    """Return a ratio for a sentence: "1.80× [1.71, 1.89]"."""
    ends = "" if speedup.low is None else f" [{speedup.low:.2f}, {speedup.high:.2f}]"
    return f"{speedup.ratio:.2f}×{ends}"


def bracketed(speedup: float | None, low: float | None, high: float | None) -> str:
    """Return a speedup for a table's cell: "1.111× [1.109, 1.114]"."""
    if speedup is None:
        return ""
    return f"{speedup:.3f}×" + ("" if low is None else f" [{low:.3f}, {high:.3f}]")
