"""One load from start to end: the warm-up, then the measured requests or the search."""

from collections.abc import Callable, Iterable
from itertools import count
from statistics import fmean

from orchestrator.measure.recorder import progress, recorder
from orchestrator.model.constraint import Constraint
from orchestrator.model.serving import CAPACITY, METRICS
from orchestrator.subjects.served.load import samples
from orchestrator.subjects.served.load.cautions import cautions, client_strain
from orchestrator.subjects.served.load.client import Client, LoadFailed
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import (
    FEWEST_REQUESTS,
    SHORTEST_LATENCIES,
    Metrics,
    is_growing,
    shares,
    summarize,
)
from orchestrator.subjects.served.load.prompts import (
    FilePrompts,
    Prompts,
    RandomPrompts,
    WithImages,
    calibrate,
)
from orchestrator.subjects.served.load.protocol import Payload, payload
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.search import (
    RateSearch,
    answer_rate,
    highest_passing,
    nearest_rung,
    rung,
)
from orchestrator.subjects.served.load.settings import Load
from orchestrator.trial import loading

LONE_REQUESTS = 3  # the fewest that the warm-up sends one at a time
ATTEMPTS = 3  # at each of those
OPEN_BURST = 16  # the requests that the warm-up of an open loop sends at once
# A search gives up at a rate that keeps the server busy for this share of the time: the first as a rule,
# and the second if even the lone requests broke a limit.
IDLE_SHARE, HOPELESS_SHARE = 1 / 32, 1.0


def run_load(
    load: Load,
    port: int,
    seed: int,
    require: Constraint | None = None,
    reset: Callable[[], object] | None = None,
) -> Metrics:
    """Run a filled load against 127.0.0.1:`port`, record its requests, and return its metrics.

    `seed` fixes the prompts and the arrivals. `reset` is called between the loads of a search.
    """
    runner = LoadRunner(load, port, seed, Limits(require))
    measured = runner.search(reset) if load.is_search else runner.measure()
    if not load.server_metrics:
        return measured
    reported = Client(load, port).server_metrics(load.server_metrics)
    for name in reported.keys() & {*METRICS, *measured}:
        reported[f"server.{name}"] = reported.pop(name)  # the client's own figure is the one that is judged
    return measured | reported


class LoadRunner:
    """Making one warms the server up: first with requests on their own, and then with many at once."""

    def __init__(self, load: Load, port: int, seed: int, limits: Limits) -> None:
        self._load, self._seed, self._limits = load, seed, limits
        self._client = Client(load, port)
        self._warm_up_indexes = count(-1, -1)
        self._lone: list[Request] = []

        entries = load.read_prompts(loading.home or ".")
        self._model = load.model or self._client.first_model()
        progress("warming up")
        self._prompts = (
            FilePrompts(seed, entries, bool(load.shared_prefix)) if entries else self._calibrated()
        )
        if load.pictures.count:  # the text's length is found without them
            self._prompts, self._lone = WithImages(seed, self._prompts, load.pictures), []
        while len(self._lone) < LONE_REQUESTS:
            self._send_alone(self._prompts)
        self._idle_latency_s = fmean(request.latency_s for request in self._lone[1:])  # the first was cold
        self._burst = self._warm_up(
            self._prompts, int(load.concurrency or min(OPEN_BURST, int(load.requests)))
        )

    def measure(self) -> Metrics:
        """Run the load at its own concurrency or rate."""
        load = self._load
        payloads = self._payloads(self._prompts, 0, range(int(load.requests)))
        progress(f"sending {len(payloads)} requests")
        if load.rate:
            traffic = self._client.open_loop(payloads, float(load.rate), self._seed)
        else:
            traffic = self._client.closed_loop(payloads, int(load.concurrency or 1))
        samples.record(traffic)
        check_server(traffic)
        if not traffic.good:
            raise LoadFailed(f"all {len(payloads)} requests failed: {traffic.errors[0]}")
        if load.rate and len(payloads) < SHORTEST_LATENCIES * self._idle_latency_s * float(load.rate):
            recorder.warn(
                "the load was too short to show whether the server sustains its rate: raise its requests"
            )
        elif load.rate and len(payloads) >= FEWEST_REQUESTS and is_growing(traffic):
            recorder.warn(
                "the server fell behind the rate, so its latencies grow with the number of requests"
            )
        return self._report(traffic)

    def search(self, reset: Callable[[], object] | None) -> Metrics:
        """Return the capacity with the metrics at that rate, or else None with those at the lowest rate."""

        def send(index: int, requests: int, is_decided: IsDecided) -> Traffic:
            if reset:
                reset()
            series = 2 * index + 1  # never the warm-up's
            payloads = self._payloads(self._prompts, series, range(requests))
            traffic = self._client.open_loop(payloads, rung(index), self._seed, is_decided)
            samples.record(traffic, samples.SEARCH)
            check_server(traffic)
            return traffic

        for clause in self._limits.relative:
            recorder.warn(
                f"the search cannot aim at {clause}, which is judged on its result: give a number instead"
            )
        latency_s = self._idle_latency_s
        are_alike = not self._load.prompts  # a few of a file's prompts say little about the others
        is_hopeless = are_alike and all(self._limits.broken_by(request) for request in self._lone)
        lowest_rate = (HOPELESS_SHARE if is_hopeless else IDLE_SHARE) / latency_s
        first_rate = max(answer_rate(self._burst), 1 / latency_s)
        search = RateSearch(send, tell_of_probe, self._limits, int(self._load.requests), latency_s)
        best = highest_passing(search.passes, nearest_rung(first_rate), nearest_rung(lowest_rate))

        shown = search.tried[min(search.tried) if best is None else best]
        samples.record(shown)
        metrics = self._report(shown)
        if best is None or self._limits.why_not(metrics):
            recorder.warn("no rate met the requirement without a failed request or a growing backlog")
            return {CAPACITY: None, **metrics}
        if client_strain(search.tried[best + 1]):
            recorder.warn("the load client was a bottleneck at the next rate, so the capacity may be higher")
        return {CAPACITY: rung(best), **metrics}

    def _report(self, traffic: Traffic) -> Metrics:
        for caution in cautions(self._load, traffic, self._limits):
            recorder.warn(caution)
        return summarize(traffic, self._limits) | shares(traffic, self._load.prompt_length)

    def _calibrated(self) -> Prompts:
        def count_tokens(words: int) -> int:
            return self._send_alone(RandomPrompts(self._seed, words)).input_tokens or 0

        assert self._load.prompt_length
        words, tokens_per_word = calibrate(self._load.prompt_length, count_tokens)
        return RandomPrompts(self._seed, words, round(int(self._load.shared_prefix) / tokens_per_word))

    def _send_alone(self, prompts: Prompts) -> Request:
        """Return a good request that had the server to itself."""
        for _ in range(ATTEMPTS):
            request = self._warm_up(prompts, 1).requests[0]
            if not request.error:
                self._lone.append(request)
                return request
        raise LoadFailed(f"{ATTEMPTS} requests in a row failed in the warm-up: {request.error}")

    def _warm_up(self, prompts: Prompts, users: int) -> Traffic:
        indexes = [next(self._warm_up_indexes) for _ in range(users)]
        traffic = self._client.closed_loop(self._payloads(prompts, 0, indexes), users)
        samples.record(traffic, samples.WARM_UP)
        check_server(traffic)
        return traffic

    def _payloads(self, prompts: Prompts, series: int, indexes: Iterable[int]) -> list[Payload]:
        return [payload(self._load, self._model, prompts.get(series, index)) for index in indexes]


def tell_of_probe(index: int, metrics: Metrics, reason: str | None) -> None:
    samples.record_probe(rung(index), metrics, passed=not reason)
    progress(f"{rung(index):.3g} requests/s " + (f"is too high: {reason}" if reason else "passes"))


def check_server(traffic: Traffic) -> None:
    if traffic.is_server_gone:
        raise LoadFailed(f"the server takes no connections; the first failure was: {traffic.errors[0]}")
