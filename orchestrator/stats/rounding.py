"""How coarsely a metric was rounded, as when a program prints whole milliseconds."""

import math
from collections.abc import Collection

MOST_DIGITS = 5  # a number with more significant digits than this is as good as exact


def decimal_step(values: Collection[float]) -> float:
    """Return the largest of 1, 0.1, 0.01, … of which every value is a multiple, or 0 if they are exact."""
    largest = max(abs(value) for value in values)
    places = 0
    while 0 < largest * 10.0**places < 10**MOST_DIGITS and places < 100:
        if all(math.isclose(value, round(value, places), rel_tol=1e-12) for value in values):
            return 10.0**-places
        places += 1
    return 0.0
