"""Telling from one load that no lower rate would meet a limit."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from orchestrator.model.constraint import Clause
from orchestrator.model.serving import PERCENTILE_METRICS
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import percentile
from orchestrator.subjects.served.load.request import Request, Traffic


def undisturbed(requests: Sequence[Request]) -> Iterator[Request]:
    """Yield those that shared the server only with requests due at the same moment, as at any lower rate."""
    in_order = sorted(requests, key=lambda request: request.start)
    bursts = [list(burst) for _, burst in groupby(in_order, key=lambda request: request.start)]
    next_starts = [*(burst[0].start for burst in bursts[1:]), math.inf]
    busy_until = -math.inf
    for burst, next_start in zip(bursts, next_starts, strict=True):
        if busy_until <= burst[0].start:
            yield from (request for request in burst if request.end <= next_start)
        busy_until = max(busy_until, *(request.end for request in burst))


def hopeless_limit(traffic: Traffic, limits: Limits, count: int) -> Clause | None:
    """Return a limit that a load of `count` would break even if its disturbed requests took no time."""
    requests = [request for request in undisturbed(traffic.requests) if not request.error]
    for clause in limits.on_requests:
        latency, rank = PERCENTILE_METRICS[clause.column]
        if latency == "itl":  # its percentile is over all gaps, and the unsent requests' are not counted yet
            continue
        at_best = [request.milliseconds(latency) or 0.0 for request in requests]
        at_best += [0.0] * (count - len(requests))
        if clause.why_not({clause.column: percentile(at_best, rank)}, {}):
            return clause
    return None
