"""Distributions of lengths, conversations, and the metrics that they bring."""

from statistics import fmean, stdev

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Load
from orchestrator.subjects.served.load import server_metrics
from orchestrator.subjects.served.load.lengths import Lengths
from orchestrator.subjects.served.load.metrics import costs
from orchestrator.subjects.served.load.request import Request, Traffic

PROMETHEUS = """# TYPE vllm:prompt_tokens_total counter
vllm:prompt_tokens_total{{engine="0"}} {}
vllm:prompt_tokens_total{{engine="1"}} 5
# TYPE vllm:prompt_tokens_created gauge
vllm:prompt_tokens_created 1.7e9
# TYPE queue_seconds histogram
queue_seconds_bucket{{le="+Inf"}} {count}
queue_seconds_sum {}
queue_seconds_count {count}
# TYPE usage gauge
usage{{model="m",pool="gpu"}} 0.5
usage{{model="m",pool="cpu"}} NaN
"""


@given(st.integers(50, 5000), st.floats(0, 1), st.text())
def test_lengths_have_their_mean_and_spread_whatever_the_seed(mean, spread, seed):
    length = Lengths.of({"mean": mean, "stdev": spread * mean}).by_index(seed, 500)
    drawn = list(map(length, range(500)))
    assert fmean(drawn) == pytest.approx(mean, rel=0.01)
    assert stdev(drawn) == pytest.approx(spread * mean, rel=0.05, abs=0.5)
    assert sorted(drawn) == sorted(map(length, range(500, 1000)))


def test_mixed_lengths_reach_the_server(server):
    scripted = server()
    scripted.run(concurrency=2, input_tokens={"min": 20, "max": 31}, output_tokens={"min": 1, "max": 3})
    assert sorted(scripted.series["input_tokens"]) == list(range(20, 32)) != scripted.series["input_tokens"]
    assert sorted(scripted.series["output_tokens"]) == [1] * 4 + [2] * 4 + [3] * 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"input_tokens": {"mean": 100}}, "input_tokens must be"),
        ({"input_tokens": {"mean": 100, "stddev": 5}}, "input_tokens must be"),
        ({"output_tokens": {"min": 9, "max": 8}}, "output_tokens must be"),
        ({"input_tokens": {"mean": 99, "stdev": 99}, "shared_prefix": 50}, "give those a higher min"),
        ({"think_s": 1}, "set turns"),
        ({"turns": 101}, "cannot keep 2 users busy"),
        ({"speed": 2}, "speed is for a trace"),
        ({"trace": "t", "speed": 2}, "has both"),
        ({"trace": "t", "output_tokens": 2}, "takes no output_tokens"),
        ({"price": "$2"}, "price must be a number"),
        ({"api_key_env": "sk-1234"}, "the name of a variable, with no \\$, and not the key$"),
    ],
)
def test_keys_that_make_no_load_are_refused(keys, message):
    with pytest.raises(BadInput, match=message):
        Load(concurrency=2, **keys).filled({})


@pytest.mark.parametrize("pressure", [{"concurrency": 2}, {"rate": 60}])
def test_a_turn_holds_the_real_answer_and_follows_a_pause(server, pressure):
    scripted = server("--stop-after 3 --block-words 1")
    found = scripted.run(turns=3, think_s=0.1, input_tokens=27, requests=6, **pressure)
    seen = {str(one["body"]["messages"]): one for one in scripted.seen()}
    thirds = [one for one in seen.values() if len(one["body"]["messages"]) == 5]
    for third in thirds:
        *earlier, answer, _ = third["body"]["messages"]
        assert answer == {"role": "assistant", "content": " word word word"}
        assert third["arrived"] - seen[str(earlier)]["last"] >= 0.1
    assert len(thirds) == 2 and sorted(scripted.series["input_tokens"]) == [27, 27, 50, 50, 73, 73]
    assert found["cached_share"] == (19 + 42) / (27 + 50 + 73)


def test_a_turn_that_failed_is_asked_again(server):
    scripted = server("--refuse-every 4")
    assert scripted.run(concurrency=1, turns=8, requests=8, api="completions")["failed_requests"] == 2
    prompts = scripted.prompts()[-8:]
    assert len(set(prompts)) == 6 + scripted.series["failed"][-1] and prompts[-1].startswith(prompts[0])


def test_a_stall_shows_in_the_gaps_and_not_in_tpot(server):
    scripted = server("--stall-ms 300 --tpot-ms 25")
    found = scripted.run(concurrency=4, requests=4, output_tokens=14, require="itl_p99_ms<150")
    assert found["itl_p99_ms"] > 200 > 2 * found["tpot_p99_ms"]
    assert found["goodput_per_s"] == 0 and min(scripted.series["itl_max_ms"]) > 200


def test_the_price_is_of_all_gpus_for_the_loads_time(server):
    found = server().run(concurrency=2, price=1.8, target={"gpus": 4})
    assert found["price_per_million_tokens"] == pytest.approx(2000 / found["output_tokens_per_s"])
    assert "output_tokens_per_joule" not in found


@pytest.mark.parametrize(("seconds", "joules", "wanted"), [(4, 50, 2), (0.5, 50, None), (4, 0, None)])
def test_tokens_for_each_joule_need_a_counter_that_has_moved(seconds, joules, wanted):
    traffic = Traffic(0, requests=[Request(0, 100, 0, end=seconds, output_tokens=100)], energy_j=joules)
    assert costs(traffic, None) == {"output_tokens_per_joule": wanted}


def test_prometheus_gives_changes_means_and_gauges():
    before = server_metrics.scrape(PROMETHEUS.format(100, 1.0, count=10))
    after = server_metrics.scrape(PROMETHEUS.format(130, 3.0, count=14))
    assert after.since(before) == {
        "vllm.prompt_tokens_total": 30,
        "queue_seconds_mean": 0.5,
        "usage_gpu": 0.5,
        "usage_cpu": None,
    }
    assert before.since(after)["vllm.prompt_tokens_total"] is None


def test_a_counter_leaves_out_the_warm_up(server):
    assert server().run(concurrency=2, server_metrics="/metrics")["s.requests_total"] == 12
