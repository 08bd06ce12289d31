"""Comparing two saved leaves within their dtype's tolerance, one piece at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.outputs import arrays
from orchestrator.outputs.saved import PYTHON, Leaf, Saved

EXCERPT = 30  # bytes on each side of the first difference in a text
# The default rtol. Each is about 15 steps of its dtype's rounding, but for the wide dtypes, which also
# have to allow for long sums in another order.
BY_DTYPE = {
    "bfloat16": 0.1,
    "float16": 0.015,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}
FLOAT8 = 0.5
# Rounding puts only a few values near the limit. So in a leaf of at least MANY values, the differences'
# norm may be no more than this share of the default rtol, relative to the baseline's norm.
NORM_SHARE, MANY = 0.3, 100
AT_ONCE = 2**16  # values, so that the steps of a comparison stay in the cache
MASKED = -9_900  # a value below this is taken for a mask, as in attention scores, and sets no scale


@dataclass(frozen=True)
class Side:
    """A leaf, and the files that hold it."""

    saved: Saved
    leaf: Leaf

    def stored(self) -> Iterator[Any]:
        """Return its values as the file holds them."""
        dtype = np.dtype(arrays.stored_as(self.leaf.dtype))
        step = arrays.PIECE * dtype.itemsize
        for start in range(0, self.leaf.size, step):
            yield np.frombuffer(self.saved.read(self.leaf, start, step), dtype)

    def pieces(self) -> Iterator[Any]:
        """Return its numbers. Integers stay integers, since a float cannot hold every one."""
        for stored in self.stored():
            for first in range(0, len(stored), AT_ONCE):
                yield arrays.as_numbers(stored[first : first + AT_ONCE], self.leaf.dtype)


@dataclass
class Tally:
    """What a pass over two leaves has found."""

    outside: int = 0  # values that are beyond the tolerance
    worst: tuple[float, int, Any, Any] = (-1.0, 0, 0, 0)  # of those: the difference, the index, both values
    squared_difference: float = 0.0
    squared_baseline: float = 0.0


def difference(ours: Side, theirs: Side, rtol: float | None, atol: float | None) -> str | None:
    """Return by how much and where two leaves of one shape differ, or None if they agree."""
    if not ours.leaf.is_numeric:
        return text_difference(ours, theirs)
    is_default = rtol is None and atol is None
    coarser = max(ours.leaf, theirs.leaf, key=default_rtol)
    if rtol is None:
        rtol = default_rtol(coarser) if is_default else 0.0
    with np.errstate(all="ignore"):
        if is_well_within(ours, theirs, NORM_SHARE * rtol):
            return None
        if atol is None:
            atol = rtol * typical_size(theirs) if rtol else 0.0
        found = tally(ours, theirs, rtol, atol)

    source = f", the default for {coarser.dtype}" if is_default else ""
    if found.outside:
        gap, index, value, expected = found.worst
        among = f"; {found.outside:,} of {ours.leaf.count:,} values are off" if ours.leaf.count > 1 else ""
        return (
            f"{ours.leaf.place(index)} is {shown(value)} where the baseline has {shown(expected)}, "
            f"a difference of {gap:.3g}{among} (rtol={rtol:g}, atol={atol:.3g}{source})"
        )
    if is_default and ours.leaf.count >= MANY and found.squared_baseline:
        share, limit = (
            math.sqrt(found.squared_difference / found.squared_baseline),
            NORM_SHARE * rtol,
        )
        if share > limit:
            return (
                f"{ours.leaf.path} as a whole differs by {100 * share:.3g}% of the baseline's norm "
                f"(the limit is {100 * limit:.3g}%{source})"
            )
    return None


def is_well_within(ours: Side, theirs: Side, share: float) -> bool:
    """Return whether few values differ at all, and none by `share` of its size. That is quick to see."""
    dtype = ours.leaf.dtype
    if not share or dtype != theirs.leaf.dtype:
        return False
    for one, other in zip(ours.stored(), theirs.stored(), strict=True):
        if len(at := np.flatnonzero(one != other)) > AT_ONCE:
            return False
        values, expected = (widened(arrays.as_numbers(side[at], dtype)) for side in (one, other))
        if not (np.abs(values - expected) < share * np.abs(expected)).all():
            return False
    return True


def shown(number: Any) -> str:
    return f"{number:.7g}" if number.dtype.kind in "fc" else str(number)


def widened(values: Any) -> Any:
    return values.astype(np.result_type(values.dtype, np.float64))


def sets_scale(values: Any) -> Any:
    """Return an index of the values that are neither infinite nor masks. Mostly that is all of them."""
    if values.dtype.kind != "c" and MASKED < values.min() <= values.max() < math.inf:
        return ...
    return np.isfinite(values) & (values.real > MASKED)


def typical_size(side: Side) -> float:
    """Return the mean size of the values, without zeros, infinities and masks."""
    total, count = 0.0, 0
    for piece in side.pieces():
        is_quick_float = piece.dtype.kind == "f" and piece.dtype != np.float16
        values = piece if is_quick_float else widened(piece)
        sizes = np.abs(values[sets_scale(values)])
        total += float(sizes.sum(dtype=np.float64))
        count += int(np.count_nonzero(sizes != 0))
    return total / count if count else 0.0


def tally(ours: Side, theirs: Side, rtol: float, atol: float) -> Tally:
    found, start = Tally(), 0
    for values, expected in zip(ours.pieces(), theirs.pieces(), strict=True):
        wide = widened(expected)
        gaps, sizes = np.abs(values - wide), np.abs(wide)
        if not gaps.max() < atol:  # else all are close enough
            outside = (values != expected) & ((values == values) | (expected == expected))  # or both are NaN
            if rtol or atol:
                outside &= ~np.isfinite(gaps) | (gaps > atol + rtol * sizes)
            if outside.any():
                found.outside += int(np.count_nonzero(outside))
                at = int(np.where(outside, gaps, -1).argmax())
                if not gaps[at] <= found.worst[0]:  # a NaN is the worst
                    found.worst = float(gaps[at]), start + at, values[at], expected[at]
        counts = sets_scale(wide)
        found.squared_difference += float(np.einsum("i,i", gaps[counts], gaps[counts]))
        found.squared_baseline += float(np.einsum("i,i", sizes[counts], sizes[counts]))
        start += len(values)
    return found


def text_difference(ours: Side, theirs: Side) -> str | None:
    line = 1
    for start in range(0, max(ours.leaf.size, theirs.leaf.size), arrays.PIECE):
        one, other = (side.saved.read(side.leaf, start, arrays.PIECE) for side in (ours, theirs))
        if one == other:
            line += one.count(b"\n")
            continue
        shared = min(len(one), len(other))
        unequal = np.frombuffer(one[:shared], np.uint8) != np.frombuffer(other[:shared], np.uint8)
        at = int(unequal.argmax()) if unequal.any() else shared
        line += one.count(b"\n", 0, at)
        return (
            f"{ours.leaf.path} differs from byte {start + at:,} on, in line {line:,}: "
            f"{excerpt(ours, start + at)} where the baseline has {excerpt(theirs, start + at)}"
        )
    return None


def excerpt(side: Side, at: int) -> str:
    """Return the words around a byte. A word that is cut is left out: half a secret could not be masked."""
    start = max(0, at - EXCERPT)
    text = side.saved.read(side.leaf, start, 2 * EXCERPT).decode(errors="replace")
    if start:
        text = "…" + text.removeprefix((text.split() or [""])[0])
    if start + 2 * EXCERPT < side.leaf.size:
        text = text.removesuffix((text.split() or [""])[-1]) + "…"
    return repr(text)


def default_rtol(leaf: Leaf) -> float:
    if leaf.library == PYTHON and leaf.dtype == "float64":  # it has often come from a tensor's item()
        return BY_DTYPE["float32"]
    return FLOAT8 if leaf.dtype.startswith("float8") else BY_DTYPE.get(leaf.dtype, 0.0)
