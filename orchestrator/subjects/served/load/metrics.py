"""From a load's requests to its metrics."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from orchestrator.model import serving
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.request import Traffic

Metrics = dict[str, float | None]


def percentile(values: Sequence[float], rank: float) -> float | None:
    """Interpolate as numpy does. Return None if there are no values, or if an infinite one has a part."""
    if not values:
        return None
    ordered = sorted(values)
    position = (len(ordered) - 1) * rank / 100
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1) if math.isfinite(above) else None


def duration_s(traffic: Traffic) -> float:
    """Return how long the load took. A failed request counts as taking at least a typical answer's time."""
    good = traffic.good
    typical_s = median(request.latency_s for request in good) if good else 0.0
    ends = [max(r.end, r.start + typical_s) if r.error else r.end for r in traffic.requests]
    if traffic.rate:  # the last arrival may come early by chance, which must not raise the throughput
        ends.append(traffic.start + len(traffic.requests) / traffic.rate)
    return max(ends) - traffic.start


def summarize(traffic: Traffic, limits: Limits) -> Metrics:
    """Return every metric but the capacity. A failed request adds nothing to a rate, and is the slowest."""
    good, seconds = traffic.good, duration_s(traffic)
    metrics: Metrics = {
        serving.TOKEN_RATE: sum(request.output_tokens or 0 for request in good) / seconds,
        serving.REQUEST_RATE: len(good) / seconds,
        serving.GOODPUT: sum(not limits.broken_by(request) for request in good) / seconds,
        serving.FAILED: len(traffic.errors),
    }
    for column, (latency, rank) in serving.PERCENTILE_METRICS.items():
        values = [request.milliseconds(latency) for request in traffic.requests]
        metrics[column] = percentile([value for value in values if value is not None], rank)
    metrics[serving.INPUT_TOKENS] = fmean(request.input_tokens or 0 for request in good) if good else None
    metrics[serving.OUTPUT_TOKENS] = fmean(request.output_tokens or 0 for request in good) if good else None
    return metrics
