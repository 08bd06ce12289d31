import pickle
import subprocess
import sys

import pytest

from orchestrator import BadInput, Server, Sweep, grid, zipped
from orchestrator.subjects.served.load.prompts import WORDS
from orchestrator.subjects.served.load.settings import Load
from tests.kit import job_of


def test_axes_are_filled_with_their_types():
    load = Load(rate="{rate}", prompts="{set}.txt", body={"stop": ["{word}"], "top_k": "{k}"})
    config = {"rate": "search", "set": "a", "word": "{k}", "k": 3}
    filled = pickle.loads(pickle.dumps(load)).filled(config)
    assert (filled.is_search, filled.body) == (True, {"stop": ["{k}"], "top_k": 3})
    assert filled.prompts == "a.txt"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "has neither"),
        ({"rate": 1, "concurrency": 1}, "has both"),
        ({"concurrency": "{user}"}, "the nearest is 'users'"),
        ({"concurrency": {"users": None}}, 'needs quotes to name an axis: "{users}"'),
        ({"concurrency": True}, "concurrency must be a whole number"),
        ({"concurrency": 8, "requests": 4}, "cannot keep 8 users busy"),
        ({"rate": float("inf")}, "rate must be"),
        ({"rate": 1, "api": "Chat"}, "chat or completions"),
        ({"rate": 1, "prompts": "a.txt", "input_tokens": 5}, "either prompts or input_tokens"),
        ({"rate": 1, "images": 1, "api": "completions"}, "images need api: chat"),
        ({"rate": 1, "images": {"size": 3}}, "count, width and height"),
        ({"rate": 1, "shared_prefix": 128}, "below input_tokens"),
        ({"rate": 1, "body": {"max_tokens": 5}}, "set output_tokens instead"),
        ({"rate": 1, "body": {"a": {1}}}, "cannot be sent as JSON"),
    ],
)
def test_bad_keys(keys, message):
    with pytest.raises(BadInput) as raised:
        Load(**keys).filled({"users": 2})
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"x", "must be a .txt file"),
        ("a.txt", None, "No such file"),
        ("a.txt", b"\n \n", "holds no prompts"),
        ("a.txt", "a\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.jsonl", b'{"prompt": "a"}\n{"text": "b"}', "line 2: a line is"),
        ("a.jsonl", b"hello", "line 1: it is not JSON"),
        ("a.jsonl", b'{"prompt": "a", "output_tokens": 0}', "output_tokens must be"),
        ("a.jsonl", b'{"messages": [{"role": "user", "content": "a"}]}', "need api: chat"),
    ],
)
def test_bad_files(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        Load(api="completions", prompts=name).read_prompts(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(tmp_path, encoding):
    (tmp_path / "a.TXT").write_bytes("one\u2028more\r\n\r\ntwo\r\n".encode(encoding))
    assert [entry.content for entry in Load(prompts="a.TXT").read_prompts(tmp_path)] == [
        "one\u2028more",
        "two",
    ]


def test_the_words_are_distinct():
    assert len(set(WORDS)) == len(WORDS) >= 256


def test_importing_loads_no_http_library():
    code = "import sys, orchestrator.subjects.served.subject; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_search_refuses_a_limit_on_tpot_for_answers_of_one_token(tmp_path):
    def compiled(configs, require):
        load, server = Load(rate="{rate}", output_tokens="{tokens}"), Server("serve {trial__port}")
        return job_of(Sweep(load, configs, server=server, require=require, maximize="requests_per_s"))

    fine, hopeless = zipped(rate=["search", 5], tokens=[2, 1]), grid(rate="search", tokens=1)
    compiled(fine, "tpot_p95_ms<50")
    compiled(hopeless, "ttft_p95_ms<50")
    with pytest.raises(BadInput, match=r"one token have no TPOT.*tpot_p95_ms<50"):
        compiled(fine + hopeless, "ttft_p95_ms<50 and tpot_p95_ms<50")
