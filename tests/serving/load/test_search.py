"""The search and the metrics on simulated servers, whose truth is known."""

import heapq
import json
import math
import random
from itertools import product
from statistics import median

import numpy as np
import pytest

from benchmarks.load_search import SERVERS, TokenServer, find_capacity
from orchestrator.model.constraint import parse
from orchestrator.subjects.served.load import search
from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.cautions import client_strain
from orchestrator.subjects.served.load.early_failure import EarlyFailure
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import duration_s, percentile, summarize
from orchestrator.subjects.served.load.prompts import calibrate
from orchestrator.subjects.served.load.protocol import Answer
from orchestrator.subjects.served.load.request import Request, Traffic
from orchestrator.subjects.served.load.search import nearest_rung, rung


def queueing(arrivals, slots):
    """Each request takes a slot for a second."""
    free = [0.0] * slots
    for arrival in arrivals:
        yield (end := max(arrival, heapq.heappop(free)) + 1)
        heapq.heappush(free, end)


def batching(arrivals, most_per_s):
    """All requests run at once, and each slows the others. A lone one takes about a second."""
    now, done, running, waiting = 0.0, 0.0, [], list(arrivals)
    while waiting or running:
        speed = 1 / (1 + len(running) / most_per_s)
        end = now + (running[0] - done) / speed if running else math.inf
        then = min([end, *waiting[:1]])
        now, done = then, done + (then - now) * speed
        if then == end:
            running.pop(0)
            yield now
        else:
            waiting.pop(0)
            running.append(done + 1)


def traffic_at(rate, count, model, size, seed):
    arrivals = poisson_arrivals(seed, count, rate)
    times = zip(arrivals, model(arrivals, size), strict=True)
    return Traffic(0.0, rate, [Request(start, 2, 1, end - 0.5, end, 1, 2) for start, end in times])


def capacity(model, size, seed, require=None, first_rate=1):
    def send(index, count, is_decided):
        return traffic_at(rung(index), count, model, size, seed)

    searcher = search.RateSearch(send, lambda *_: None, Limits(require and parse(require)), 200, 1.0)
    return rung(searcher.highest(first_rate, 0.01)), len(searcher.tried)


def never_last(index):
    return False


def test_any_threshold_is_found_to_five_percent_in_about_ten_loads():
    generator = random.Random(0)
    for _ in range(200):
        truth, tried = 10 * 2 ** generator.uniform(-4, 4), []

        def passes(index, truth=truth, tried=tried):
            tried.append(index)
            return rung(index) <= truth

        assert truth / 1.05 < rung(search.highest_passing(passes, nearest_rung(10), never_last)) <= truth
        assert len(set(tried)) == len(tried) <= 10


def test_a_guess_saves_loads_if_it_is_right_and_changes_nothing_if_it_is_wrong():
    for truth, error in product(range(-20, 16), range(-12, 13)):
        tried = []

        def passes(index, truth=truth, tried=tried):
            tried.append(index)
            return index <= truth

        assert search.highest_passing(passes, 16, never_last, lambda at=truth + error: at) == truth
        assert len(set(tried)) == len(tried) <= (3 if error in (0, 1) else 12)


@pytest.mark.parametrize("slots", [1, 4, 32])
def test_with_no_limit_the_backlog_sets_the_capacity(slots):
    shares = [capacity(queueing, slots, seed)[0] / slots for seed in range(10)]
    assert median(shares) == pytest.approx(1, abs=0.05)
    assert min(shares) > 0.88 and max(shares) < 1.12


@pytest.mark.parametrize("first_rate", [1, 200])
def test_a_burst_that_a_batch_absorbs_is_no_capacity(first_rate):
    shares = [capacity(batching, 16, seed, first_rate=first_rate)[0] / 16 for seed in range(4)]
    assert min(shares) > 0.6 and max(shares) < 1.05


def test_a_limit_sets_the_capacity_that_queueing_theory_gives():
    # In an M/D/1 queue, the share of requests that wait less than one service is (1 - rate) × exp(rate).
    found = median(capacity(queueing, 1, seed, "latency_p95_ms<2000")[0] for seed in range(15))
    assert (1 - found) * math.exp(found) == pytest.approx(0.95, abs=0.015)


def test_a_search_takes_few_loads_at_saturation_and_few_more_than_a_bisection_far_below_it():
    for require, most in ((None, 4), ("latency_p95_ms<1100", 9)):  # a bisection takes 7 and 8
        assert median(capacity(queueing, 2, seed, require, first_rate=2)[1] for seed in range(9)) <= most


def test_a_floor_on_throughput_does_not_send_the_search_down():
    assert capacity(queueing, 8, 0, "requests_per_s>5") == capacity(queueing, 8, 0)


@pytest.mark.parametrize("name", SERVERS)
def test_neither_a_swinging_batch_nor_an_odd_burst_throws_a_search_off(name):
    found = [find_capacity(SERVERS[name], seed, 100)[0] for seed in range(20)]
    assert min(found) > 0.8 * median(found) and max(found) < 1.2 * median(found)


@pytest.mark.parametrize("require", [None, "ttft_p95_ms<5000"])
@pytest.mark.parametrize("output_tokens", [32, 64])
def test_a_batch_that_ends_all_at_once_does_not_pass_for_a_server_that_keeps_up(output_tokens, require):
    server = TokenServer(250, 0.0001, output_tokens)
    most = search.answer_rate(server.serve([0.0] * 5000))
    for seed in range(4):
        assert find_capacity(server, seed, 100, require)[0] == pytest.approx(most, rel=0.07)


@pytest.mark.parametrize("room", [1, 16, 32])
def test_a_short_overload_shows_the_rate_of_an_endless_one(room):
    server = TokenServer(room, 0.0001, 256)
    most = search.answer_rate(server.serve([0.0] * 3200))
    short = server.serve(poisson_arrivals(0, 100, 2 * most))
    assert search.lasting_rate(short, duration_s(server.serve([0.0]))) == pytest.approx(most, rel=0.03)


def test_a_load_stops_early_only_if_it_would_have_failed():
    generator, stopped = random.Random(1), 0
    for seed in range(200):
        latency, typical_ms = generator.choice([("ttft", 300), ("tpot", 30), ("latency", 800)])
        limit = round(typical_ms * generator.uniform(0.5, 2))
        limits = Limits(parse(f"{latency}_p{generator.choice([50, 95, 99])}_ms<{limit} and ttft_p99_ms<900"))
        arrivals = poisson_arrivals(seed, generator.randint(20, 150), generator.uniform(2, 9))
        serve = SERVERS["16 tokens out"].serve
        if serve(arrivals, EarlyFailure(limits, len(arrivals)).is_certain).was_stopped:
            stopped += 1
            assert limits.why_not(summarize(serve(arrivals), limits))
    assert 50 < stopped < 190


def test_a_late_first_token_stops_a_load_before_its_answer_ends():
    ended, waiting = Request(0.0, 2, 1, 0.1, 3.0, 1, 2), [Request(0.5, 2, 1) for _ in range(7)]
    for limit, is_certain in ((2000, True), (2600, False)):
        failure = EarlyFailure(Limits(parse(f"ttft_p95_ms<{limit}")), 100)
        assert failure.is_certain(ended, [ended, *waiting]) is is_certain


def test_failing_a_request_at_once_improves_no_figure():
    generator, limits = random.Random(2), Limits(parse("ttft_p95_ms<1500"))
    for seed in range(100):
        traffic = traffic_at(0.5, 30, queueing, 2, seed)
        before = summarize(traffic, limits)
        for request in generator.sample(traffic.requests, generator.randint(1, 20)):
            request.error, request.end = "refused", request.start
        for name, value in summarize(traffic, limits).items():
            if name.endswith("_ms"):
                assert value is None or value >= before[name] - 1e-6
            elif name in ("output_tokens_per_s", "requests_per_s", "goodput_per_s"):
                assert value <= before[name]


def test_arrivals_are_poisson_and_percentiles_are_numpys():
    gaps = np.diff(poisson_arrivals(3, 5000, 20))
    assert (gaps.mean(), gaps.std()) == pytest.approx((0.05, 0.05), rel=0.05)
    for rank in (50, 95, 99):
        assert percentile(gaps.tolist(), rank) == pytest.approx(np.percentile(gaps, rank))


def test_short_loads_have_the_bursts_of_an_endless_one():
    def long_wait(arrivals):
        return np.percentile(np.subtract(list(queueing(arrivals, 1)), arrivals), 95)

    endless = long_wait(np.cumsum(np.random.default_rng(0).exponential(2, 200_000)))
    shares = [long_wait(poisson_arrivals(seed, 200, 0.5)) / endless for seed in range(40)]
    assert np.mean(shares) == pytest.approx(1, abs=0.05) and np.std(shares) < 0.12


def test_prompts_get_their_length_with_any_template_and_tokenizer():
    generator = random.Random(4)
    for _ in range(2000):
        template, per_word = generator.choice([0, 7, 30, 500]), generator.choice([1, 1, 1.3, 5.5])
        wanted, sent = template + round(3 * per_word + 2 ** generator.uniform(0, 15)), []

        def count_tokens(words, template=template, per_word=per_word, sent=sent):
            sent.append(template + round(words * per_word))
            return sent[-1]

        words = calibrate(wanted, count_tokens).words(wanted)
        assert abs(count_tokens(words) - wanted) <= max(per_word, 0.01 * wanted)
        if template < wanted / 4:
            assert max(sent) <= 1.05 * wanted + 2 * per_word  # or the context might overflow


def test_the_client_notices_that_it_is_the_bottleneck():
    traffic = traffic_at(1, 20, queueing, 20, 0)  # its TTFT is 500 ms
    traffic.busy_share, traffic.delays_s = 0.5, [0.005] * 50
    assert client_strain(traffic) is None
    traffic.delays_s = [0.05] * 50
    assert "ran late" in client_strain(traffic)
    traffic.busy_share = 0.95
    assert "hardly ever idle" in client_strain(traffic)


def answer_of(tokens, reason="length", pieces=None):
    events = [{"choices": [{"delta": {"role": "assistant", "content": None}}]}]
    events += [{"choices": [{"delta": {"content": text}}], "usage": None} for text in ("é", " ", "")]
    events += [{"choices": [{"delta": {}, "finish_reason": reason}]}]
    events += [{"usage": {"prompt_tokens": 9, "completion_tokens": tokens}}]
    request = Request(0.0, 4, 1)
    answer = Answer(request)
    for second, event in enumerate(events, 1):
        data = f": ping\n\ndata:{json.dumps(event, ensure_ascii=False)}\n\n".encode()
        for start in range(0, len(data), pieces or len(data)):
            answer.feed(data[start : start + (pieces or len(data))], second)
    answer.close(9)
    return request


@pytest.mark.parametrize("pieces", [None, 1, 7])
def test_an_answer_reads_the_same_however_it_is_split(pieces):
    request = answer_of(4, pieces=pieces)
    assert [request.milliseconds(name) for name in ("ttft", "tpot", "latency")] == [2000, 1000, 5000]


def test_an_answer_that_a_full_context_ends_is_cut_off():
    assert "cut off" in answer_of(3).error and "no tokens" in answer_of(0, "stop").error
    assert answer_of(3, "stop").error is None
