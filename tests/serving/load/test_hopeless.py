"""A search gives up soon where no rate can pass, and only there."""

import json
import random

import pytest

from benchmarks.load_search import SERVERS
from benchmarks.simulated_server import Engine, Trials
from orchestrator import Load
from orchestrator.model.constraint import parse
from orchestrator.subjects.served.load.hopeless import hopeless_limit
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import summarize
from orchestrator.subjects.served.load.search import RateSearch, rung
from orchestrator.subjects.served.load.trace_file import Trace, TracedRequest

SERVER = SERVERS["16 tokens out"]  # a prompt takes 115 ms


def test_a_limit_is_hopeless_only_if_every_lower_rate_breaks_it():
    generator, hopeless, curable = random.Random(0), 0, 0
    for _ in range(300):
        latency, typical_ms = generator.choice([("ttft", 400), ("tpot", 25), ("latency", 700)])
        limit = round(typical_ms * generator.uniform(0.5, 2))
        limits = Limits(parse(f"{latency}_p{generator.choice([50, 95, 99])}_ms<{limit}"))
        times = [generator.uniform(0, 20) for _ in range(12)]
        arrivals = sorted(time for time in times for _ in range(generator.randint(1, 7)))
        loads = [SERVER.serve([time * slower for time in arrivals]) for slower in (1, 1.1, 2, 8, 1000)]
        failures = [bool(limits.why_not(summarize(load, limits))) for load in loads]
        verdicts = [hopeless_limit(load, limits, len(arrivals)) for load in loads]
        assert bool(verdicts[-1]) == failures[-1]
        if verdicts[0]:
            assert all(failures)
        hopeless += bool(verdicts[0])
        curable += failures[0] and not failures[-1]
    assert hopeless > 30 and curable > 30


def test_bursts_that_break_the_limit_at_any_speed_end_the_search_in_minutes():
    trace = Trace([TracedRequest(n // 10 * 3, 20_000, 200, (n,)) for n in range(300)], 32_768)
    load = Load(trace="t", speed="search", requests=50)
    hopeless, seconds = Trials(load, trace, "ttft_p95_ms<3000").run(Engine(), 0)
    assert hopeless["capacity_per_s"] is None and hopeless["ttft_p95_ms"] > 3000
    assert seconds < 300  # in simulated time
    assert Trials(load, trace, "ttft_p95_ms<7000").run(Engine(), 0)[0]["capacity_per_s"] > 0.5


@pytest.mark.parametrize("stalls", [1, 100])
def test_one_stall_does_not_end_a_search(stalls):
    def send(index, count, is_decided):
        traffic = SERVER.serve([n / rung(index) for n in range(count)])
        traffic.rate = rung(index)
        for request in traffic.requests if len(search.tried) < stalls else []:
            request.first, request.end = request.first + 1, request.end + 1
        return traffic

    search = RateSearch(send, lambda *_: None, Limits(parse("ttft_p95_ms<500")), 40, 0.2)
    found = search.highest(burst_rate=0.1, lowest_rate=1e-4)
    if stalls == 1:
        assert found is not None
    else:
        assert (found, len(search.tried), str(search.hopeless)) == (None, 2, "ttft_p95_ms<500")


def test_a_real_server_is_told_which_limit_its_bursts_break(server, tmp_path):
    lines = [{"timestamp": n // 10 * 1000, "input_length": 40, "output_length": 2} for n in range(60)]
    (file := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    scripted = server("--slots 1 --ttft-ms 20 --tpot-ms 0")
    found = scripted.run("ttft_p95_ms<100", trace=str(file), speed="search", requests=20, output_tokens=None)
    assert found["capacity_per_s"] is None
    assert "requests broke ttft_p95_ms<100 even on an idle server" in scripted.warnings
