"""From a load's requests to its metrics, and whether the server's backlog grew."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, linear_regression, median

from orchestrator.model import serving
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.request import Traffic

Metrics = dict[str, float | None]
# For a backlog, times are shares of the load's length.
SLACK = 0.02  # answers may come this much more slowly than the requests, which is half a step of the search
FEWEST_REQUESTS = 20  # with fewer, a burst cannot be told from a trend
# A load must last this many latencies. A shorter one is a burst, which a server can absorb at any rate.
SHORTEST_LATENCIES = 10
FILLED = 1 / SHORTEST_LATENCIES  # by then, a server that keeps up is giving answers at the load's rate
NOISE = 1.5  # standard deviations of the number of open requests
SHORTEST_ENERGY_S = 2  # a GPU's counter moves about ten times a second

Spans = Sequence[tuple[float, float]]  # each conversation's start and end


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
    latencies = {name: sorted(latencies_ms(traffic, name)) for name in serving.LATENCIES}
    for column, (latency, rank) in serving.PERCENTILE_METRICS.items():
        metrics[column] = percentile(latencies[latency], rank)
    metrics[serving.INPUT_TOKENS] = fmean(request.input_tokens or 0 for request in good) if good else None
    metrics[serving.OUTPUT_TOKENS] = fmean(request.output_tokens or 0 for request in good) if good else None
    return metrics


def latencies_ms(traffic: Traffic, latency: str) -> Iterator[float]:
    """Yield one for each request that has it, but for "itl" one for each gap."""
    if latency in ("tpot", "itl") and lacks_tpot(traffic):
        return
    for request in traffic.requests:
        if latency == "itl":
            yield from [math.inf] * (request.asked_tokens - 1) if request.error else request.gaps_ms
        elif (value := request.milliseconds(latency)) is not None:
            yield value


def lacks_tpot(traffic: Traffic) -> bool:
    """Return whether most answers hid their pace, so that the others could not stand for them."""
    long = [request for request in traffic.good if (request.output_tokens or 0) > 1]
    return 2 * sum(request.early_tokens is None for request in long) > len(long)


def shares(traffic: Traffic) -> Metrics:
    """Return how much of the answers and of the prompts the server worked on, and how much it had cached."""
    if not (good := traffic.good):
        return {}
    answered = sum(request.output_tokens or 0 for request in good)
    found: Metrics = {
        serving.ANSWER_SHARE: min(1.0, answered / sum(request.asked_tokens for request in good))
    }
    taken = sum(request.input_tokens or 0 for request in good)
    if wanted := sum(request.wanted_input or 0 for request in good):
        found[serving.PROMPT_SHARE] = min(1.0, taken / wanted)
    cached = [request.cached_tokens for request in good if request.cached_tokens is not None]
    found[serving.CACHED_SHARE] = sum(cached) / taken if cached and taken else None  # SGLang leaves out a 0
    return found


def costs(traffic: Traffic, price_per_hour: float | None) -> Metrics:
    """Return what the answers' tokens cost in energy and money, where that is known."""
    tokens, seconds = sum(request.output_tokens or 0 for request in traffic.good), duration_s(traffic)
    found: Metrics = {}
    if traffic.energy_j is not None:
        is_read = traffic.energy_j > 0 and seconds >= SHORTEST_ENERGY_S
        found[serving.TOKENS_PER_JOULE] = tokens / traffic.energy_j if is_read else None
    if price_per_hour:
        found[serving.PRICE] = 1e6 * price_per_hour * seconds / 3600 / tokens if tokens else None
    return found


def is_growing(traffic: Traffic) -> bool:
    """Return whether answers came more slowly than the load's rate, and open requests piled up as well.

    Either alone happens by chance: the first if the arrivals thin out, and the second in a late burst.
    """
    assert traffic.rate
    length_s = len(traffic.requests) / traffic.rate
    spans = [
        ((start - traffic.start) / length_s, (end - traffic.start) / length_s) for start, end in traffic.spans
    ]
    count = len(spans)
    if keeps_pace(spans, since=FILLED) or keeps_pace(spans, since=0.5):
        return False
    # By Little's law, the first requests' latency tells how many are open without a backlog.
    first_latency = mean_length(spans[: math.ceil(count * FILLED)])
    early = min(count * first_latency, open_requests(spans, FILLED, 2 * FILLED))
    return open_requests(spans, 0.5, 1.0) - early > max(2, SLACK * count, NOISE * math.sqrt(early))


def mean_length(spans: Spans) -> float:
    return fmean(end - start for start, end in spans)


def keeps_pace(spans: Spans, since: float) -> bool:
    """Return whether answers came at the load's rate from `since` on, for as long as requests arrived."""
    ends = sorted(end for _, end in spans if since <= end <= 1)
    if len(ends) < 3:
        return False
    return linear_regression(range(len(ends)), ends).slope * len(spans) <= 1 + SLACK


def open_requests(spans: Spans, since: float, until: float) -> float:
    """Return how many requests were open on average during a stretch of the load."""
    return sum(max(0.0, min(end, until) - max(start, since)) for start, end in spans) / (until - since)
