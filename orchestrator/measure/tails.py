"""The p95 and p99 of what `measure.time` has timed, as the metrics `<name>__p95_ms` and `<name>__p99_ms`."""

import math

from orchestrator.measure.recorder import recorder
from orchestrator.model.columns import TAILS

CALLS_BEYOND = 5  # a percentile that the answer rests on has this many calls above it


def fewest_calls(percent: int) -> int:
    """Return how many calls it takes for one to lie above a percentile."""
    return 100 // (100 - percent)


def calls_wanted(name: str) -> int:
    """Return how many calls a timing needs for those of its percentiles that the sweep asks about."""
    asked = [percent for ending, percent in TAILS.items() if f"{name}{ending}" in recorder.asked]
    return CALLS_BEYOND * max(map(fewest_calls, asked), default=0)


def metrics() -> dict[str, float]:
    """Return each timing's percentiles, but for those that it has too few calls for."""
    found = {}
    for name in recorder.timed:
        ordered = sorted(v for one in recorder.samples() if one["name"] == name for v in one["values"])
        for ending, percent in TAILS.items():
            if len(ordered) >= fewest_calls(percent):
                found[name + ending] = ordered[math.ceil((len(ordered) - 1) * percent / 100)]
            elif name + ending in recorder.asked:
                recorder.warn(f"{name}{ending} needs samples={fewest_calls(percent)} or more")
    return found
