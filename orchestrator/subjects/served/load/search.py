"""The search for the highest rate that a server sustains within the limits."""

import math
from collections.abc import Callable
from statistics import fmean

from orchestrator.model.constraint import Clause
from orchestrator.subjects.served.load.early_failure import EarlyFailure
from orchestrator.subjects.served.load.hopeless import hopeless_limit
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import (
    FEWEST_REQUESTS,
    FILLED,
    SHORTEST_LATENCIES,
    Metrics,
    duration_s,
    is_growing,
    mean_length,
    summarize,
)
from orchestrator.subjects.served.load.request import IsDecided, Traffic

RUNGS_PER_DOUBLING = 16  # so a search has steps of 4.4%
CLEARLY_BEHIND = 0.75  # a server that answers at this share of a load's rate cannot keep up
SATURATED = 0.9  # and one that answers at this share is taken to have shown the most that it can do
MANY_LATE = 0.25  # if this share of the requests break a limit, the next lower rung will hardly pass
NEARLY_FULL = 2 / 3  # of the way from a light load's latency to that of a saturated server, without its queue


def rung(index: int) -> float:
    """Return a value on the ladder that a search for capacity climbs."""
    return 2 ** ((index + 0.5) / RUNGS_PER_DOUBLING)


def nearest_rung(value: float) -> int:
    return round(RUNGS_PER_DOUBLING * math.log2(value) - 0.5)


def highest_passing(
    passes: Callable[[int], bool],
    first: int,
    is_last_try: Callable[[int], bool],
    guess: Callable[[], int | None] = lambda: None,
) -> int | None:
    """Return the highest rung that passes, by doubling or halving the rate and then bisecting.

    A rung that `guess` gives is tried first, and then ever further ones, until bisecting takes smaller steps.
    Return None if every rung fails, down to one that `is_last_try`.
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
            continue
        if passed is None and is_last_try(failed):
            return None
        index = failed - RUNGS_PER_DOUBLING if passed is None else (passed + failed) // 2
        if (likely := guess()) is None:
            continue
        if likely >= failed:
            index = max(index, failed - max(1, likely - failed))
        elif passed is not None and likely <= passed:
            index = min(index, passed + max(1, passed - likely))
        else:
            index = likely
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
        self._idle_latency_s = idle_latency_s
        self._latency_s = idle_latency_s  # and later that of the fastest load that passed
        self._passed: dict[int, bool] = {}
        self._proven_rate = 0.0  # the highest lasting rate of any load, with a lone request as its tail
        self._far_too_high = math.inf  # the lowest rung at which many requests broke a limit
        self._hopeless: list[Clause | None] = []  # what each load showed that no rate can meet

    def highest(self, burst_rate: float, lowest_rate: float) -> int | None:
        """Return the capacity's rung, or None. The first load is meant to be too much for the server."""
        first, lowest = nearest_rung(2 * burst_rate), nearest_rung(lowest_rate)
        return highest_passing(
            self._passes, first, lambda index: index <= lowest or bool(self.hopeless), self._saturating_rung
        )

    @property
    def hopeless(self) -> Clause | None:
        """A limit that no rate can meet. The last two loads must show it, since a server can stall once."""
        last_two = self._hopeless[-2:]
        return last_two[0] if len(last_two) == 2 and all(last_two) else None

    def _passes(self, index: int) -> bool:
        if index not in self._passed:
            count = request_count(self._least_requests, rung(index), self._expected_latency_s())
            traffic = self._send(index, count, EarlyFailure(self._limits, count).is_certain)
            self.tried[index] = traffic
            self._hopeless.append(hopeless_limit(traffic, self._limits, count))
            if fmean(bool(self._limits.broken_by(one)) for one in traffic.requests) > MANY_LATE:
                self._far_too_high = min(self._far_too_high, index)
            metrics = summarize(traffic, self._limits)
            if not traffic.errors:
                self._proven_rate = max(self._proven_rate, lasting_rate(traffic, self._idle_latency_s))
            reason = self._why_failed(index, metrics)
            self._tell(index, metrics, reason)
            self._passed[index] = not reason
            if not reason:
                fastest = max(tried for tried, passed in self._passed.items() if passed)
                self._latency_s = mean_length(self.tried[fastest].spans)
        return self._passed[index]

    def _saturating_rung(self) -> int | None:
        """Return about the most that the server can answer, unless the limits are far below that."""
        if not self.tried or (hardest := self.tried[max(self.tried)]).errors:
            return None
        last = max(hardest.requests, key=lambda request: request.end)
        rate = lasting_rate(hardest, max(self._idle_latency_s, last.answering_s))
        is_saturated = rate < SATURATED * rung(max(self.tried))
        return nearest_rung(rate) if is_saturated and nearest_rung(rate) < self._far_too_high else None

    def _expected_latency_s(self) -> float:
        """Return the next load's likely latency. Near saturation, a full batch slows every answer."""
        if self._saturating_rung() is None:
            return self._latency_s
        hardest = self.tried[max(self.tried)]
        saturated_s = sum(request.answering_s for request in hardest.requests) / len(hardest.spans)
        return self._latency_s + NEARLY_FULL * max(0, saturated_s - self._latency_s)

    def _why_failed(self, index: int, metrics: Metrics) -> str | None:
        traffic = self.tried[index]
        if traffic.errors:
            return f"a request failed: {traffic.errors[0]}"
        if reason := self._limits.why_not(metrics, ceilings_only=True):
            return reason
        # A batch that ends all at once looks like answers that keep pace, so a burst is in doubt as well.
        is_burst = len(traffic.requests) < SHORTEST_LATENCIES / 2 * mean_length(traffic.spans) * rung(index)
        if traffic.was_stopped or ((is_burst or is_growing(traffic)) and not self._can_keep_up(index)):
            return "its backlog grew"
        return None

    def _can_keep_up(self, index: int) -> bool:
        """Return whether the server answers at this rate when it is pressed harder.

        A server that batches fills slowly, and its batch swings widely. Both look like a growing backlog.
        """
        is_in_doubt = answer_rate(self.tried[index]) > CLEARLY_BEHIND * rung(index)
        if is_in_doubt and index == max(self.tried):
            self._passes(index + RUNGS_PER_DOUBLING)
        return self._proven_rate >= rung(index)


def answer_rate(traffic: Traffic) -> float:
    return len(traffic.good) / duration_s(traffic)


def lasting_rate(traffic: Traffic, tail_s: float) -> float:
    """Return the rate of answers without `tail_s`, the time in which the last one has the server to itself.

    A load pays that time once, so it weighs most on one that was stopped early.
    """
    seconds = duration_s(traffic)
    return (len(traffic.good) - 1) / (seconds - min(tail_s, FILLED * seconds))
