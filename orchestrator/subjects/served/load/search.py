"""The search for the highest rate that a server sustains within the limits."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.model.constraint import Clause
from orchestrator.model.serving import PERCENTILE_METRICS
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import (
    FEWEST_REQUESTS,
    SHORTEST_LATENCIES,
    Metrics,
    duration_s,
    is_growing,
    summarize,
)
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic

RUNGS_PER_DOUBLING = 16  # so a search has steps of 4.4%
CLEARLY_BEHIND = 0.75  # a server that answers at this share of a load's rate cannot keep up


def rung(index: int) -> float:
    """Return a value on the ladder that a search for capacity climbs."""
    return 2 ** ((index + 0.5) / RUNGS_PER_DOUBLING)


def nearest_rung(value: float) -> int:
    return round(RUNGS_PER_DOUBLING * math.log2(value) - 0.5)


def highest_passing(passes: Callable[[int], bool], first: int, lowest: int) -> int | None:
    """Return the highest rung that passes, by doubling or halving the rate and then bisecting.

    Return None if a rung at or below `lowest` fails too.
    """
    passed, failed = None, None
    index = first
    while passed is None or failed is None or failed - passed > 1:
        if passes(index):
            passed = index
        else:
            failed = index
        if failed is None:
            index += RUNGS_PER_DOUBLING
        elif passed is not None:
            index = (passed + failed) // 2
        elif index > lowest:
            index -= RUNGS_PER_DOUBLING
        else:
            return None
    return passed


def request_count(least: int, rate: float, latency_s: float) -> int:
    """Return how many requests to send at a rate. It goes by doublings, so that variants mostly agree."""
    count = max(least, FEWEST_REQUESTS)
    while count < SHORTEST_LATENCIES * latency_s * rate:
        count *= 2
    return count


class RateSearch:
    """Tries rates, and judges each load.

    `send(rung, count, is_decided)` runs one load. `tell(rung, metrics, reason)` hears of each, with the
    reason that it failed, or None.
    """

    def __init__(
        self,
        send: Callable[[int, int, IsDecided], Traffic],
        tell: Callable[[int, Metrics, str | None], None],
        limits: Limits,
        least_requests: int,
        idle_latency_s: float,
    ) -> None:
        self.tried: dict[int, Traffic] = {}
        self._send, self._tell, self._limits, self._least_requests = send, tell, limits, least_requests
        self._latency_s = idle_latency_s  # and later that of the fastest load that passed
        self._passed: dict[int, bool] = {}
        self._proven_rate = 0.0  # the most requests a second that the server has answered, idle to idle

    def passes(self, index: int) -> bool:
        if index not in self._passed:
            count = request_count(self._least_requests, rung(index), self._latency_s)
            traffic = self._send(index, count, EarlyFailure(self._limits, count).is_certain)
            self.tried[index] = traffic
            metrics = summarize(traffic, self._limits)
            if not traffic.errors:
                self._proven_rate = max(self._proven_rate, answer_rate(traffic))
            reason = self._why_failed(index, metrics)
            self._tell(index, metrics, reason)
            self._passed[index] = not reason
            if not reason:
                fastest = max(tried for tried, passed in self._passed.items() if passed)
                self._latency_s = fmean(end - start for start, end in self.tried[fastest].spans)
        return self._passed[index]

    def _why_failed(self, index: int, metrics: Metrics) -> str | None:
        traffic = self.tried[index]
        if traffic.errors:
            return f"a request failed: {traffic.errors[0]}"
        if reason := self._limits.why_not(metrics, ceilings_only=True):
            return reason
        if traffic.was_stopped or (is_growing(traffic) and not self._can_keep_up(index)):
            return "its backlog grew"
        return None

    def _can_keep_up(self, index: int) -> bool:
        """Return whether the server answers at this rate when it is pressed harder.

        A server that batches fills slowly, and its batch swings widely. Both look like a growing backlog.
        """
        is_in_doubt = answer_rate(self.tried[index]) > CLEARLY_BEHIND * rung(index)
        if is_in_doubt and index == max(self.tried):
            self.passes(index + RUNGS_PER_DOUBLING)
        return self._proven_rate >= rung(index)


def answer_rate(traffic: Traffic) -> float:
    return len(traffic.good) / duration_s(traffic)


class EarlyFailure:
    """Tells when a load of `count` requests has failed, whatever its other requests will do."""

    def __init__(self, limits: Limits, count: int) -> None:
        self._limits, self._count = limits, count
        self._broken: Counter[Clause] = Counter()
        # A limit on the first token need not wait for the answer's end. It is judged once it has run out.
        self._on_first = {c for c in limits.on_requests if PERCENTILE_METRICS[c.column][0] == "ttft"}
        self._patience_s = max((clause.limit(float, {}) for clause in self._on_first), default=math.inf) / 1e3
        self._firsts_judged = 0

    def is_certain(self, ended: Request, sent: Sequence[Request]) -> bool:
        """Take note of a request that has just ended, and of the others as they stand."""
        self._broken.update(set(self._limits.broken_by(ended)) - self._on_first)
        self._judge_first_tokens(sent, now=ended.end)
        for clause, broken in self._broken.items():
            latency, rank = PERCENTILE_METRICS[clause.column]
            # The percentile of the gaps is over all of them, so a few requests decide nothing.
            if latency != "itl" and broken > math.ceil(self._count * (100 - rank) / 100) + 1:
                return True
        return bool(ended.error)

    def _judge_first_tokens(self, sent: Sequence[Request], now: float) -> None:
        while self._firsts_judged < len(sent) and sent[self._firsts_judged].start + self._patience_s < now:
            request = sent[self._firsts_judged]
            so_far = replace(request, end=now) if math.isnan(request.end) else request
            self._broken.update(self._on_first.intersection(self._limits.broken_by(so_far)))
            self._firsts_judged += 1
