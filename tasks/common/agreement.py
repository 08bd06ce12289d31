"""Checking a trial's result by its error against a reference that the trial has computed itself.

The results of two configs can be compared directly only if they have the same inputs, and a sweep's baseline
may differ in any axis, such as the batch size. Their errors can always be compared, and are small to keep.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from orchestrator import Unsupported, measure


def output_error(name: str, error: float, allowed: float, obstacle: str | None = None) -> None:
    """Have the engine compare `error` with the baseline's; see `error_check`."""
    measure.output(error, name, check=error_check(allowed, obstacle))


def error_check(allowed: float, obstacle: str | None = None) -> Callable[[float, float], None]:
    """Return a test that fails an error of more than `allowed` beyond twice the baseline's.

    `obstacle` says why a large error would prove nothing. The results then note that it was not checked.
    """

    def check(ours: float, baseline: float) -> None:
        if obstacle:
            raise Unsupported(obstacle)
        limit = allowed + 2 * baseline
        if ours > limit:
            raise AssertionError(
                f"it is {ours:.3g}, the baseline's is {baseline:.3g}, and the limit {limit:.3g}"
            )

    return check


class ErrorWhenRead:
    """What a timed call returns in place of its result. Only a checked call's is read, outside the timing."""

    def __init__(self, error: Callable[[], float]) -> None:
        self._error = error

    @cached_property
    def _value(self) -> float:
        return self._error()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value)
