"""Checking a trial's result by its error against a reference that the trial has computed itself.

The results of two configs can be compared directly only if they have the same inputs, and a sweep's baseline
may differ in any axis, such as the batch size. Their errors can always be compared, and are small to keep.
"""

from orchestrator import Unsupported, measure


def output_error(name: str, error: float, allowed: float, obstacle: str | None = None) -> None:
    """Make the config `wrong` if `error` is more than `allowed` beyond twice its baseline's.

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

    measure.output(error, name, check=check)
