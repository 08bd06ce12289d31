"""One load from start to end: the warm-up, then the measured requests or the search."""

import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import fmean
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.measure.recorder import progress, recorder
from orchestrator.model.compile_caches import STARTS_AGAIN
from orchestrator.model.constraint import Constraint
from orchestrator.model.serving import CAPACITY, FITTING_SHARE, METRICS
from orchestrator.subjects.served.load import samples, server_metrics, sources
from orchestrator.subjects.served.load.cautions import cautions, client_strain
from orchestrator.subjects.served.load.client import Client, LoadFailed, never
from orchestrator.subjects.served.load.conversation import Conversation
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import (
    FEWEST_REQUESTS,
    SHORTEST_LATENCIES,
    Metrics,
    costs,
    is_growing,
    shares,
    summarize,
)
from orchestrator.subjects.served.load.prompts import Prompt, Prompts, RandomPrompts, Ruler, calibrate
from orchestrator.subjects.served.load.protocol import request_body
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.search import RateSearch, answer_rate, rung
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.load.trace_file import Trace
from orchestrator.subjects.served.target import Target
from orchestrator.trial import loading

LONE_REQUESTS = 3  # the fewest that the warm-up sends one at a time
ATTEMPTS = 3  # at each of those
OPEN_BURST = 16  # the requests that the warm-up of an open loop sends at once
# A search gives up at a rate that keeps the server busy for this share of the time: the first as a rule,
# and the second if even the lone requests broke a limit.
IDLE_SHARE, HOPELESS_SHARE = 1 / 32, 1.0
MOST_NAMED = 8  # models
TOO_SHORT = "the load was too short to show whether the server sustains its rate: raise its requests"


def run_load(
    load: Load,
    target: Target,
    seed: int,
    require: Constraint | None = None,
    reset: Callable[[], object] | None = None,
) -> Metrics:
    """Run a filled load, record its requests, and return its metrics. A trial that is a warm-up has none.

    `seed` fixes the prompts and the arrivals. `reset` is called between the loads of a search.
    """
    client, scraped = Client(load, target.url), []
    for path in load.metrics_paths:
        with suppress(LoadFailed):  # a JSON object need not be there before the load
            scraped += [] if server_metrics.is_json(client.get(path)) else [path]

    def read(parse: Callable[[str], Any], *paths: str) -> Any:
        try:
            return parse("\n".join(map(client.get, paths)))
        except ValueError as error:
            raise LoadFailed(f"the server's metrics at {', '.join(paths)} cannot be read: {error}") from error

    scrape = partial(read, server_metrics.scrape, *scraped) if scraped else server_metrics.Scrape
    trace = load.read_trace(loading.home or ".")
    runner = LoadRunner(load, client, target, seed, Limits(require), trace, scrape)
    if recorder.ask(STARTS_AGAIN):
        progress("a compiler cache was filled, so this trial starts again")
        return {}
    measured, shown = runner.search(reset) if load.is_search else runner.measure()
    reported = dict(shown.server_metrics)
    for path in load.metrics_paths:
        reported |= {} if path in scraped else read(server_metrics.json_metrics, path)
    for name in reported.keys() & {*METRICS, *measured}:
        reported[f"server.{name}"] = reported.pop(name)  # the client's own figure is the one that is judged
    return measured | reported


def chosen_model(load: Load, listed: list[dict[str, Any]]) -> tuple[str | None, int | None]:
    """Return the name to ask for, and that model's context if the server tells it."""
    names = list(dict.fromkeys(str(model["id"]) for model in listed))
    if not load.model and len(names) > 1:
        shown = ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)
        raise BadInput(f"the server has {len(names)} models ({shown}): name one as the load's model")
    name = load.model or next(iter(names), None)
    facts = next((model for model in listed if model["id"] == name or len(names) == 1), {})
    context = facts.get("max_model_len") or (facts.get("meta") or {}).get("n_ctx")  # vLLM's, and llama.cpp's
    return name, context if type(context) is int else None


class LoadRunner:
    """Making one warms the server up: first with requests on their own, and then with many at once."""

    def __init__(
        self,
        load: Load,
        client: Client,
        target: Target,
        seed: int,
        limits: Limits,
        trace: Trace | None = None,
        scrape: Callable[[], server_metrics.Scrape] = server_metrics.Scrape,
    ) -> None:
        self._load, self._client, self._target, self._seed = load, client, target, seed
        self._limits, self._scrape = limits, scrape
        # A server with a history gets the seed's lengths and times, in words that it cannot have cached.
        self._text_seed = text_seed = secrets.randbits(63) if target.has_history else seed
        self._warm_up_indexes = count(-1, -1)
        self._lone: list[Request] = []

        entries = load.read_prompts(loading.home or ".")
        self._model, context = chosen_model(load, client.models())
        progress("warming up")
        self._typical_answer = 1 if trace else load.answer_lengths.typical
        if trace:
            source = sources.from_trace(load, trace, context, target.window, text_seed, self._calibrate)
        elif entries:
            source = sources.from_file(load, seed, text_seed, entries)
        else:
            source = sources.made_up(load, seed, text_seed, self._calibrate)
        self._source, self._typical_answer = source, source.answers.typical
        self._answer_length = source.answers.by_index(f"{seed} answers", int(load.requests))
        if trace or load.pictures.count:  # the requests so far were not like the load's
            self._lone.clear()
        while len(self._lone) < LONE_REQUESTS:
            self._send_alone(source.warm_up)
        self._idle_latency_s = fmean(request.latency_s for request in self._lone[1:])  # the first was cold
        turns = int(load.turns)
        self._idle_span_s = turns * self._idle_latency_s + (turns - 1) * float(load.think_s)
        self._burst = self._warm_up(
            source.warm_up, int(load.concurrency or min(OPEN_BURST, int(load.requests)))
        )

    def measure(self) -> tuple[Metrics, Traffic]:
        """Run the load at its own concurrency, rate or speed."""
        load, recorded = self._load, self._source.recorded_rate
        requests = int(load.requests)
        rate = recorded * float(load.speed or 1) if recorded else float(load.rate or 0)
        progress(f"sending {requests} requests" + (f" in {requests / rate:,.0f} s" if rate else ""))
        traffic = self._send(0, requests, rate)
        samples.record(traffic)
        check_server(traffic)
        if not traffic.good:
            raise LoadFailed(f"all {requests} requests failed: {traffic.errors[0]}")
        if requests < SHORTEST_LATENCIES * self._idle_span_s * rate:
            recorder.warn(TOO_SHORT)
        elif rate and requests >= FEWEST_REQUESTS and is_growing(traffic):
            recorder.warn(
                "the server fell behind the rate, so its latencies grow with the number of requests"
            )
        return self._report(traffic), traffic

    def search(self, reset: Callable[[], object] | None) -> tuple[Metrics, Traffic]:
        """Return the capacity with the metrics at that rate, or else None with those at the lowest rate."""

        def send(index: int, requests: int, is_decided: IsDecided) -> Traffic:
            if reset:
                reset()
            series = 2 * index + 1  # never the warm-up's
            traffic = self._send(series, requests, rung(index), is_decided)
            samples.record(traffic, samples.SEARCH)
            check_server(traffic)
            return traffic

        def tell(index: int, metrics: Metrics, reason: str | None) -> None:
            samples.record_probe(rung(index), metrics | self._costs(search.tried[index]), passed=not reason)
            progress(f"{rung(index):.3g} requests/s " + (f"is too high: {reason}" if reason else "passes"))

        for clause in self._limits.relative:
            recorder.warn(
                f"the search cannot aim at {clause}, which is judged on its result: give a number instead"
            )
        load, latency_s = self._load, self._idle_latency_s
        # A few requests say little about others that are not like them.
        is_hopeless = load.has_alike_requests and all(map(self._limits.broken_by, self._lone))
        lowest_rate = (HOPELESS_SHARE if is_hopeless else IDLE_SHARE) / latency_s
        burst_rate = max(answer_rate(self._burst), 1 / latency_s)
        fewest = int(load.requests)
        if load.trace:  # whole laps of the window, so that every load has the same mix of requests
            fewest *= math.ceil(FEWEST_REQUESTS / fewest)
        search = RateSearch(send, tell, self._limits, fewest, self._idle_span_s)
        best = search.highest(burst_rate, lowest_rate)

        shown = search.tried[min(search.tried) if best is None else best]
        samples.record(shown)
        metrics = self._report(shown)
        if best is None or self._limits.why_not(metrics):
            recorder.warn(
                f"no rate met the requirement: requests broke {search.hopeless} even on an idle server"
                if best is None and search.hopeless
                else "no rate met the requirement without a failed request or a growing backlog"
            )
            return {CAPACITY: None, **metrics}, shown
        if client_strain(search.tried[best + 1]):
            recorder.warn("the load client was a bottleneck at the next rate, so the capacity may be higher")
        return {CAPACITY: rung(best), **metrics}, shown

    def _report(self, traffic: Traffic) -> Metrics:
        for caution in cautions(self._load, traffic, self._limits):
            recorder.warn(caution)
        fitting = {FITTING_SHARE: self._source.fitting_share} if self._load.trace else {}
        return summarize(traffic, self._limits) | shares(traffic) | fitting | self._costs(traffic)

    def _costs(self, traffic: Traffic) -> Metrics:
        return costs(traffic, float(self._load.price or 0) * self._target.gpus)

    def _send(self, series: int, requests: int, rate: float, is_decided: IsDecided = never) -> Traffic:
        """Run one load, after the requests that its prompts count on. Without a rate it is a closed loop."""
        load, prompts, turns = self._load, self._source.prompts, int(self._load.turns)
        each = [prompts.get(series, index) for index in range(requests)]
        each = [
            replace(p, output_tokens=p.output_tokens or self._answer_length(n)) for n, p in enumerate(each)
        ]
        conversations = [self._conversation(*each[n : n + turns]) for n in range(0, requests, turns)]
        if earlier := prompts.earlier(series):
            users = int(load.concurrency or OPEN_BURST)
            if errors := self._unmeasured(earlier, users).errors:
                recorder.warn(f"some requests that were to warm the cache failed ({errors[0]})")
        arrivals = prompts.arrivals(self._seed, len(conversations), rate / turns) if rate else []
        counters, joules = self._scrape(), recorder.ask("energy")
        if rate:
            traffic = self._client.open_loop(conversations, arrivals, rate, is_decided)
        else:
            traffic = self._client.closed_loop(conversations, int(load.concurrency or 1))
        if joules is not None and (joules_after := recorder.ask("energy")) is not None:
            traffic.energy_j = joules_after - joules
        if not traffic.is_server_gone:
            traffic.server_metrics = self._scrape().since(counters)
        return traffic

    def _calibrate(self, tokens: int) -> Ruler:
        def count_tokens(words: int) -> int:
            return (
                self._send_alone(RandomPrompts(self._text_seed, lambda _: words, Ruler())).input_tokens or 0
            )

        return calibrate(tokens, count_tokens)

    def _send_alone(self, prompts: Prompts) -> Request:
        """Return a good request that had the server to itself."""
        for _ in range(ATTEMPTS):
            request = self._warm_up(prompts, 1).requests[0]
            if not request.error:
                self._lone.append(request)
                return request
        raise LoadFailed(f"{ATTEMPTS} requests in a row failed in the warm-up: {request.error}")

    def _warm_up(self, prompts: Prompts, users: int) -> Traffic:
        each = [prompts.get(0, next(self._warm_up_indexes)) for _ in range(users)]
        typical = [replace(one, output_tokens=one.output_tokens or self._typical_answer) for one in each]
        return self._unmeasured(typical, users)

    def _unmeasured(self, prompts: list[Prompt], users: int) -> Traffic:
        traffic = self._client.closed_loop(list(map(self._conversation, prompts)), users)
        samples.record(traffic, samples.WARM_UP)
        check_server(traffic)
        return traffic

    def _conversation(self, *turns: Prompt) -> Conversation:
        return Conversation(turns, partial(request_body, self._load, self._model), self._load.api == "chat")


def check_server(traffic: Traffic) -> None:
    if traffic.is_server_gone:
        raise LoadFailed(f"the server takes no connections; the first failure was: {traffic.errors[0]}")
