"""Reading a trace, and replaying it."""

import gzip
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated_server import Engine, Trials
from orchestrator import BadInput, Load
from orchestrator.subjects.served.load.prompts import Ruler
from orchestrator.subjects.served.load.replay import TracePrompts, Window
from orchestrator.subjects.served.load.trace_file import Trace, TracedRequest, read_trace
from orchestrator.subjects.served.target import window_of
from tests.serving.kit import made_up_trace

LINE = {"timestamp": 250, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}


def replayed(scripted, file, window=0, **keys):
    return scripted.run(target={"window": window}, trace=str(file), output_tokens=None, **keys)


def test_a_trace_reads_the_same_however_it_was_saved(tmp_path):
    lines = [LINE, LINE | {"timestamp": 0.0, "input_length": 600.0, "hash_ids": [0.0, 1.0], "user": "a"}]
    text = "\r\n\r\n".join(map(json.dumps, lines))
    (tmp_path / "a.jsonl").write_bytes(text.encode("utf-16"))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    wanted = Trace([TracedRequest(seconds, 600, 9, (0, 1)) for seconds in (0, 0.25)], 512)
    assert read_trace(tmp_path / "a.jsonl") == read_trace(tmp_path / "b.jsonl.gz") == wanted


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (json.dumps(LINE)[:-3], "it is not JSON"),
        ([LINE], "it begins a JSON array"),
        (7, 'a line has "timestamp"'),
        (LINE | {"timestamp": None}, "it has no timestamp"),
        (LINE | {"timestamp": "12:00"}, "timestamp must be a number of milliseconds"),
        (LINE | {"timestamp": float("nan")}, "timestamp must be a number of milliseconds"),
        (LINE | {"input_length": 0}, "input_length must be a whole number"),
        (LINE | {"output_length": 10**9}, "it has more than the limit"),
        (LINE | {"hash_ids": "0 1"}, "hash_ids must be a list"),
        (LINE | {"hash_ids": list(range(7))}, "its 7 hash_ids are not 600 tokens in blocks of 512"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "t").write_text(json.dumps(LINE) + "\n" + (line if type(line) is str else json.dumps(line)))
    with pytest.raises(BadInput, match=f"line 2: {message}"):
        read_trace(tmp_path / "t")


def test_the_cached_share_counts_only_whole_prefixes():
    blocks = [(1, 2), (1, 3), (9, 2), (1, 2)]
    requests = [TracedRequest(0, 15, 1, one) for one in blocks]
    assert Trace(requests, 10).cached_share() == (0 + 10 + 0 + 15) / 60
    assert Trace(requests[3:], 10).cached_share(requests[1:2]) == 10 / 15


@given(st.integers(2, 300), st.integers(1, 40), st.integers(0, 2**62))
def test_no_window_comes_again_before_all_have_come(count, length, first):
    trace, length = Trace([TracedRequest(n, 1, 1, ()) for n in range(count)], 1), min(length, count)
    windows = [Window(trace, length, first + n) for n in range(Window(trace, length, 0).choices)]
    times = [request.seconds for window in windows for request in window.requests]
    assert len(set(times)) == len(times) == length * len(windows)
    for window in windows:
        assert all(b.seconds == a.seconds + 1 for a, b in pairwise([*window.earlier, *window.requests]))
        assert len(window.earlier) == min(length, count - length)


def test_screenings_share_a_window_that_no_repeat_has():
    assert [window_of(10, repeat) for repeat in (-9, -2, -1, 0, 1)] == [9, 9, 9, 10, 11]


def test_prompts_share_exactly_their_blocks_and_each_load_has_new_text():
    blocks = [(1, 2, 3), (1, 2, 4), (5, 2, 3)]
    window = Window(Trace([TracedRequest(0, 90, 1, one) for one in blocks], 32), 3, 0)
    prompts = TracePrompts(7, window, Ruler())
    first, second, third = (prompts.get(0, index).content.split() for index in range(3))
    assert len(first) == 90 and first[:64] == second[:64] and first[64:70] != second[64:70]
    assert first[:6] not in (third[:6], prompts.get(1, 0).content.split()[:6])


@pytest.mark.parametrize("tokens_per_word", [1, 2])
def test_a_replay_keeps_times_lengths_and_prefixes(server, tmp_path, tokens_per_word):
    file = made_up_trace(tmp_path, 120, block=64, gap_ms=20)
    scripted = server(f"--block-words 4 --tokens-per-word {tokens_per_word}")
    found, window = replayed(scripted, file, 1, requests=30, speed=2), Window(read_trace(file), 30, 1)
    requests, series = window.requests, scripted.series
    assert series["start_s"] == pytest.approx([(r.seconds - requests[0].seconds) / 2 for r in requests])
    assert series["input_tokens"] == pytest.approx([r.input_tokens for r in requests], abs=2)
    assert series["output_tokens"] == [r.output_tokens for r in requests]
    assert 0.3 < window.cached_share == pytest.approx(found["cached_share"], abs=0.03)


@pytest.mark.parametrize(
    ("flags", "keys"), [("--context 150", {}), ("--context 150 --hide-context", {"context_tokens": 150})]
)
def test_requests_that_do_not_fit_are_counted_and_left_out(server, tmp_path, flags, keys):
    file, scripted = made_up_trace(tmp_path, 100), server(flags)
    found = replayed(scripted, file, concurrency=4, **keys)
    too_long = sum(1.02 * r.input_tokens + r.output_tokens > 150 for r in read_trace(file).requests)
    assert (found["failed_requests"], found["fitting_share"]) == (0, (100 - too_long) / 100)
    assert too_long and f"{too_long} of the trace's 100 requests do not fit in" in scripted.warnings


def test_a_server_that_hides_its_context_has_failures_and_the_remedy_is_named(server, tmp_path):
    scripted = server("--context 150 --hide-context")
    assert replayed(scripted, made_up_trace(tmp_path, 100), concurrency=4, requests=40)["failed_requests"]
    assert "give the load context_tokens" in scripted.warnings


def test_a_window_that_misses_most_of_the_reuse_warns(server, tmp_path):
    lines = [LINE | {"timestamp": n, "input_length": 32, "hash_ids": [n % 30]} for n in range(120)]
    (tmp_path / "t").write_text("\n".join(map(json.dumps, lines)))
    scripted = server()
    for requests in (10, 30):
        replayed(scripted, tmp_path / "t", concurrency=8, requests=requests)
        assert ("could have 75% of the whole trace's prompts" in scripted.warnings) == (requests == 10)


def test_each_lap_of_a_window_has_its_pace_and_finds_as_much_cached():
    requests = [TracedRequest(n // 2 * 3, 64, 1, (0, 1 + n // 2)) for n in range(8)]  # in pairs, every 3 s
    window = Window(Trace(requests, 32), 4, 0)
    prompts = TracePrompts(7, window, Ruler())
    assert prompts.arrivals(0, 8, 2 * window.rate) == pytest.approx([0, 0, 1.5, 1.5, 3, 3, 4.5, 4.5])
    texts = [prompts.get(0, index).content for index in range(8)]
    assert len(set(texts)) == 4 and texts[4] == texts[5]
    assert {text[:100] for text in texts} == {prompts.earlier(0)[0].content[:100]}


def test_a_search_does_not_take_a_short_window_of_bursts_for_a_lasting_rate():
    trace = Trace([TracedRequest(n // 10 * 3, 1000, 20, (0, 1 + n)) for n in range(2000)], 512)
    slow = Engine(speed=0.1)
    most = Trials(Load(trace="t", concurrency=256, requests=1000), trace).run(slow, 0)[0]["requests_per_s"]
    found, _ = Trials(Load(trace="t", speed="search", requests=20), trace, "ttft_p95_ms<9000").run(slow, 0)
    assert found["capacity_per_s"] == pytest.approx(most, rel=0.15)
    assert found["cached_share"] == pytest.approx(0.5, abs=0.1)


def test_a_search_over_the_speed_replays_one_window_in_new_words(server, tmp_path):
    scripted = server("--slots 1 --ttft-ms 10 --tpot-ms 0 --block-words 4")
    file = made_up_trace(tmp_path, 100)
    found = replayed(scripted, file, speed="search", requests=30)
    assert found["capacity_per_s"] < 150  # it answers 100 a second
    assert found["cached_share"] <= Window(read_trace(file), 30, 0).cached_share + 0.03
    assert len(scripted.series["ttft_ms"]) % 30 == 0
