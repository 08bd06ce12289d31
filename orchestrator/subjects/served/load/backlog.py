"""Whether a server fell behind an open loop's arrivals. Times here are shares of the load's length."""

import math
from collections.abc import Sequence
from statistics import fmean, linear_regression

from orchestrator.subjects.served.load.request import Traffic

SLACK = 0.02  # answers may come this much more slowly than the requests, which is half a step of the search
FEWEST_REQUESTS = 20  # with fewer, a burst cannot be told from a trend
# A load must last this many latencies. A shorter one is a burst, which a server can absorb at any rate.
SHORTEST_LATENCIES = 10
FILLED = 1 / SHORTEST_LATENCIES  # by then, a server that keeps up is giving answers at the load's rate
NOISE = 1.5  # standard deviations of the number of open requests

Spans = Sequence[tuple[float, float]]  # each request's start and end


def is_growing(traffic: Traffic) -> bool:
    """Return whether answers came more slowly than the load's rate, and open requests piled up as well.

    Either alone happens by chance: the first if the arrivals thin out, and the second in a late burst.
    """
    assert traffic.rate
    count = len(traffic.requests)
    length_s = count / traffic.rate
    spans = [
        ((r.start - traffic.start) / length_s, (r.end - traffic.start) / length_s) for r in traffic.requests
    ]
    if keeps_pace(spans, since=FILLED) or keeps_pace(spans, since=0.5):
        return False
    # By Little's law, the first requests' latency tells how many are open without a backlog.
    first_latency = fmean(end - start for start, end in spans[: math.ceil(count * FILLED)])
    early = min(count * first_latency, open_requests(spans, FILLED, 2 * FILLED))
    return open_requests(spans, 0.5, 1.0) - early > max(2, SLACK * count, NOISE * math.sqrt(early))


def keeps_pace(spans: Spans, since: float) -> bool:
    """Return whether answers came at the load's rate from `since` on, for as long as requests arrived."""
    ends = sorted(end for _, end in spans if since <= end <= 1)
    if len(ends) < 3:
        return False
    return linear_regression(range(len(ends)), ends).slope * len(spans) <= 1 + SLACK


def open_requests(spans: Spans, since: float, until: float) -> float:
    """Return how many requests were open on average during a stretch of the load."""
    return sum(max(0.0, min(end, until) - max(start, since)) for start, end in spans) / (until - since)
