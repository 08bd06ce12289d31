"""The client against a scripted server. benchmarks/load_client.py measures how exact its times are."""

import json
import math
import os
import signal
import threading
import time
from urllib.request import urlopen

import pytest
from PIL import Image

from orchestrator.model.serving import METRICS
from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.client import LoadFailed


@pytest.mark.parametrize(
    ("api", "flags"), [("chat", "--field reasoning_content"), ("completions", "--newline crlf")]
)
def test_tokens_come_from_the_usage_and_an_empty_chunk_is_none(server, api, flags):
    scripted = server(f"--ttft-ms 30 --tpot-ms 2 --tokens-per-chunk 4 --tokens-per-word 2 {flags}")
    metrics = scripted.run(api=api, concurrency=4, input_tokens=301, output_tokens=16)
    assert set(metrics) == set(METRICS) - {"capacity_per_s"} | {
        "answer_share",
        "prompt_share",
        "cached_share",
    }
    assert (metrics["mean_output_tokens"], metrics["failed_requests"]) == (16, 0)
    assert metrics["mean_input_tokens"] == pytest.approx(301, abs=1)
    assert metrics["output_tokens_per_s"] == pytest.approx(16 * metrics["requests_per_s"])
    series = scripted.series
    assert min(series["ttft_ms"]) >= 30 and min(series["latency_ms"]) >= 60
    assert len(series["warmup.ttft_ms"]) + 12 == len(scripted.seen())
    assert {request["body"]["model"] for request in scripted.seen()} == {"scripted"}
    assert "p95 needs 20, p99 needs 100" in scripted.warnings


def test_a_closed_loop_has_as_many_requests_open_as_users(server):
    scripted = server("--ttft-ms 50")
    scripted.run(concurrency=3)
    seen = scripted.seen()[-12:]
    assert max(sum(r["arrived"] <= one["arrived"] < r["last"] for r in seen) for one in seen) == 3


def test_an_open_loop_counts_the_queue_and_says_that_it_grew(server):
    scripted = server("--slots 1 --ttft-ms 10 --tpot-ms 0")
    metrics = scripted.run("ttft_p95_ms<100", rate=200, requests=80)
    assert metrics["requests_per_s"] <= 100 and metrics["ttft_p99_ms"] > 350
    within = sum(ttft < 100 for ttft in scripted.series["ttft_ms"])
    assert metrics["goodput_per_s"] == pytest.approx(metrics["requests_per_s"] * within / 80)
    assert "fell behind" in scripted.warnings or "too short" in scripted.warnings
    assert "p95 needs 100" in scripted.warnings


def test_a_stalled_client_counts_from_the_schedule(server):
    scripted = server()
    previous = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.3))

    def stall():
        while len(scripted.seen()) < 25:  # past the warm-up
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGUSR1)

    thread = threading.Thread(target=stall)
    thread.start()
    scripted.run(rate=100, requests=80, seed=1)
    thread.join()
    signal.signal(signal.SIGUSR1, previous)
    assert sum(ttft > 100 for ttft in scripted.series["ttft_ms"]) >= 10
    assert scripted.series["start_s"] == pytest.approx(poisson_arrivals(1, 80, 100), abs=1e-6)


def test_a_rate_beyond_the_client_warns(server):
    scripted = server("--ttft-ms 0 --tpot-ms 0")
    scripted.run(rate=100_000, requests=400)
    assert "the load client was the bottleneck" in scripted.warnings


def test_the_seed_fixes_prompts_and_arrivals(server):
    runs = []
    for flags, seed in (("", 1), ("--ttft-ms 3", 1), ("", 2)):
        scripted = server(flags)
        scripted.run(rate=200, seed=seed)
        prompts = scripted.prompts()
        assert len({prompt.split()[0] for prompt in prompts}) == len(prompts)
        runs.append((set(prompts), scripted.series["start_s"]))
    assert runs[0][0] == runs[1][0] and runs[0][0].isdisjoint(runs[2][0])
    assert runs[0][1] == pytest.approx(runs[1][1], abs=1e-6) != runs[2][1]


def test_a_cache_left_by_an_earlier_load_is_noticed(server):
    scripted = server()
    scripted.run(concurrency=4)
    assert "cache" not in scripted.warnings
    scripted.run(concurrency=4)
    assert "in its cache" in scripted.warnings


def test_a_shared_prefix_and_more_fields(server):
    scripted = server()
    body = {"temperature": 0, "ignore_eos": None}
    scripted.run(api="completions", concurrency=4, input_tokens=50, shared_prefix=30, model="m", body=body)
    prompts = [prompt.split() for prompt in scripted.prompts()[-12:]]
    assert len({tuple(words[:30]) for words in prompts}) == 1 and len({words[30] for words in prompts}) == 12
    assert {len(words) for words in prompts} == {50}
    sent = scripted.seen()[-1]["body"]
    assert (sent["model"], sent["temperature"], "ignore_eos" in sent) == ("m", 0, False)


def test_each_request_has_images_of_its_own_on_top_of_its_text(server):
    scripted = server()
    metrics = scripted.run(concurrency=4, input_tokens=40, images={"count": 2, "width": 96, "height": 33})
    assert metrics["mean_input_tokens"] == 40 + 2 * 64 and "tokens" not in scripted.warnings
    urls = [part["image_url"]["url"] for parts in scripted.prompts()[-19:] for part in parts[:2]]
    assert len(set(urls)) == 2 * 19
    with urlopen(urls[0]) as data:
        assert Image.open(data).size == (96, 33)


def test_prompts_from_a_file(server, tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Grüße {x}"}]
    lines = [{"prompt": "Why?", "output_tokens": 2.0}, {"messages": messages}]
    file = tmp_path / "prompts.jsonl"
    file.write_text("\n".join(map(json.dumps, lines)))
    scripted = server()
    assert scripted.run(concurrency=4, prompts=file)["mean_output_tokens"] == 3
    prompts = scripted.prompts()
    assert len({prompt.split()[0] for prompt in prompts}) == len(prompts)
    assert {prompt.split("\n")[1] for prompt in prompts} == {"Why?", "Be brief."}
    scripted.run(concurrency=4, prompts=file, shared_prefix=True)
    assert messages in [request["body"]["messages"] for request in scripted.seen()]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--refuse-every 4", "HTTP 503: the script refuses this one"),
        ("--cut-every 4 --cut-how drop", "cut off"),
        ("--cut-every 4 --cut-how end", "its stream ended early"),
        ("--cut-every 4 --cut-how abort", "'abort'"),
        ("--cut-every 4 --cut-how error", "the engine failed"),
        ("--cut-every 4 --cut-how hang", "timeout of 2 s"),
    ],
)
def test_a_failed_request_is_counted_and_is_the_slowest(server, flags, cause):
    scripted = server(flags)
    metrics = scripted.run(concurrency=4, timeout=2 if "hang" in flags else 600)
    assert metrics["failed_requests"] == sum(scripted.series["failed"]) == 3
    assert metrics["ttft_p50_ms"] >= 10 and metrics["ttft_p95_ms"] is metrics["tpot_p95_ms"] is None
    assert [math.isnan(ms) for ms in scripted.series["latency_ms"]] == scripted.series["failed"]
    assert cause in scripted.warnings


def test_a_refusal_costs_its_user_an_answers_time(server):
    metrics = server("--refuse-every 2 --ttft-ms 40 --tpot-ms 0").run(concurrency=1, requests=10)
    assert metrics["requests_per_s"] <= 12.5  # half of what an honest server gives


def test_answers_and_prompts_of_another_length(server):
    scripted = server("--stop-after 2")
    metrics = scripted.run(concurrency=6, input_tokens=5)
    assert "requests for each user" in scripted.warnings
    assert (metrics["mean_output_tokens"], metrics["mean_input_tokens"]) == (2, 10)
    assert (metrics["answer_share"], metrics["prompt_share"]) == (0.5, 1)
    assert "ignore_eos" in scripted.warnings and "could not be given 5 tokens" in scripted.warnings


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--refuse-every 1", "HTTP 503: the script refuses this one"),
        ("--no-usage", "include_usage"),
        ("--die-after 10", "takes no connections"),
    ],
)
def test_a_load_with_nothing_to_measure_names_the_cause(server, flags, cause):
    with pytest.raises(LoadFailed, match=cause):
        server(flags).run(concurrency=2, requests=200)


def test_a_search_records_every_load_and_reports_the_best(server):
    scripted, resets = server("--slots 1 --ttft-ms 12.5 --tpot-ms 0"), []
    require = "latency_p50_ms<5000 and tpot_p50_ms<2*baseline and capacity_per_s>1 and memory_gb<1"
    metrics = scripted.run(require, reset=lambda: resets.append(1), rate="search", requests=20)
    series = scripted.series
    passed = [rate for rate, ok in zip(series["probe.rate_per_s"], series["probe.passed"], strict=True) if ok]
    assert metrics["capacity_per_s"] == max(passed) == series["rate_per_s"][0]
    assert metrics["capacity_per_s"] < 80 * 1.5
    assert metrics["ttft_p50_ms"] in series["probe.ttft_p50_ms"]
    assert len(resets) == len(series["probe.passed"])
    prompts = scripted.prompts()
    assert len(series["search.failed"]) + len(series["warmup.failed"]) == len(prompts)
    assert len({tuple(prompt.split()[:3]) for prompt in prompts}) == len(prompts)
    assert "cannot aim at tpot_p50_ms<2*baseline" in scripted.warnings


@pytest.mark.parametrize(
    ("flags", "require"), [("", "ttft_p95_ms<5"), ("--refuse-every 2 --ttft-ms 2 --tpot-ms 0", None)]
)
def test_the_capacity_is_null_if_no_rate_passes(server, flags, require):
    scripted = server(flags)
    assert scripted.run(require, rate="search", requests=500)["capacity_per_s"] is None
    assert "no rate met" in scripted.warnings
    assert len(scripted.seen()) < 500  # a load stops once it has failed


def test_a_servers_own_metrics_join_the_row_and_replace_none(server):
    scripted = server("--ttft-ms 1 --tpot-ms 1")
    metrics = scripted.run(concurrency=4, server_metrics="/stats")
    assert metrics["served"] == len(scripted.seen())
    assert metrics["requests_per_s"] < metrics["server.requests_per_s"] == 1e9
    for path, message in (("/seen", "not an object of metrics"), ("/stat", "nothing at /stat: 404")):
        with pytest.raises(LoadFailed, match=message):
            scripted.run(concurrency=4, server_metrics=path)
