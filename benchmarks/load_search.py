"""How close the search for capacity comes to the truth, and how long it takes, on a simulated LLM server.

    python -m benchmarks.load_search

The server batches continuously, with about the times of a 7B model on an H100 and prompts of 3,584 tokens.
The truth is what a search finds with loads of 20,000 requests.

The limits are 2 s for TTFT and 100 ms for TPOT, at p95. Each error is the mean of 40 searches.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from orchestrator.model.constraint import parse
from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import duration_s
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.run import OPEN_BURST
from orchestrator.subjects.served.load.search import RateSearch, answer_rate, rung

SEEDS, ENDLESS = 40, 20_000
PREFILL_S, WEIGHTS_S = 0.115, 0.005
REQUIRE = "ttft_p95_ms<2000 and tpot_p95_ms<100"


@dataclass(frozen=True)
class TokenServer:
    """A waiting prompt that has room is read first. Otherwise every running request gets a token."""

    room: int  # requests
    cache_s: float  # what each running request adds to a step
    output_tokens: int

    def serve(self, arrivals: Sequence[float], is_decided: IsDecided = lambda ended, sent: False) -> Traffic:
        traffic, coming = Traffic(0.0), deque(arrivals)
        waiting: deque[Request] = deque()
        running: deque[tuple[int, Request]] = deque()  # each with its last step
        now, step = 0.0, 0
        while coming or waiting or running:
            if coming and (coming[0] <= now or not (waiting or running)):
                request = Request(coming.popleft(), self.output_tokens, 1, output_tokens=self.output_tokens)
                now = max(now, request.start)
                traffic.requests.append(request)
                waiting.append(request)
            elif waiting and len(running) < self.room:
                request = waiting.popleft()
                now = request.first = now + PREFILL_S
                running.append((step + self.output_tokens - 1, request))
            else:
                now += WEIGHTS_S + self.cache_s * len(running)
                step += 1
            while running and running[0][0] == step:
                _, request = running.popleft()
                request.end = now
                if is_decided(request, traffic.requests):
                    coming.clear()
        traffic.was_stopped = len(traffic.requests) < len(arrivals)
        return traffic


SERVERS = {
    "room for 32 requests, 256 tokens out": TokenServer(32, 0.00066, 256),
    "room for 250 requests, 256 tokens out": TokenServer(250, 0.0001, 256),
    "16 tokens out": TokenServer(32, 0.00066, 16),
}


def find_capacity(
    server: TokenServer, seed: int, requests: int, require: str | None = REQUIRE
) -> tuple[float, float]:
    """Return the capacity that one search finds, and the seconds of its loads."""

    def send(index: int, count: int, is_decided: IsDecided) -> Traffic:
        traffic = server.serve(poisson_arrivals(seed, count, rung(index)), is_decided)
        traffic.rate = rung(index)
        return traffic

    limits = Limits(parse(require) if require else None)
    search = RateSearch(send, lambda *_: None, limits, requests, duration_s(server.serve([0.0])))
    best = search.highest(answer_rate(server.serve([0.0] * OPEN_BURST)), lowest_rate=0.1)
    assert best is not None
    return rung(best), sum(map(duration_s, search.tried.values()))


def main() -> None:
    print(f"With {REQUIRE}: the error of {SEEDS} searches, and the length of one.")
    for name, server in SERVERS.items():
        truth, _ = find_capacity(server, SEEDS, ENDLESS)
        print(f"{name}: {truth:.2f} a second")
        for requests in (100, 1000):
            found, seconds = zip(
                *(find_capacity(server, seed, requests) for seed in range(SEEDS)), strict=True
            )
            errors = [math.log(one / truth) for one in found]
            mean, least, most = (math.expm1(figure(errors)) for figure in (fmean, min, max))
            print(
                f"  {requests:4} requests: mean {mean:+.0%}, deviation {stdev(errors):.0%}, "
                f"from {least:+.0%} to {most:+.0%}; {fmean(seconds):.0f} s"
            )


if __name__ == "__main__":
    main()
