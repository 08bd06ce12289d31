"""The KV server as a process, through its protocol."""

import json
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from orchestrator import Load
from orchestrator.measure.recorder import recorder
from orchestrator.subjects.served.load.run import run_load
from orchestrator.subjects.served.target import Target, local_url
from orchestrator.trial.own import free_port
from tasks.kv.models.source import locate
from tasks.kv.prompts import synthetic
from tasks.kv.serving.settings import parse
from tasks.kv.serving.text import Codec
from tests.kit import ROOT, eventually


@pytest.fixture(scope="module")
def port(tiny):
    with free_port() as port:
        flags = f"--port {port} --method streaming_llm --dtype fp32 --pool-gib 0.01 --max-batch 4"
        command = [sys.executable, "-m", "tasks.kv.serving", "--model", tiny(), *flags.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as server:
            try:
                assert "listening" in server.stdout.readline()
                yield port
            finally:
                server.terminate()


def post(port, **body):
    return urlopen(f"http://127.0.0.1:{port}/v1/completions", json.dumps(body).encode(), timeout=30)


def health(port):
    with urlopen(f"http://127.0.0.1:{port}/health") as reply:
        return json.load(reply)


def test_an_answer_is_what_transformers_writes_streamed_or_not(port, tiny):
    tokenizer, text = AutoTokenizer.from_pretrained(tiny()), synthetic.prose(3, 20)[:80]
    ids = tokenizer(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(tiny())
    written = model.generate(ids, max_new_tokens=30, do_sample=False, eos_token_id=None)[0, ids.shape[1] :]
    expected = tokenizer.decode(written).rstrip("\ufffd")  # half a character waits for its other half
    usage = {"prompt_tokens": ids.shape[1], "completion_tokens": 30, "total_tokens": ids.shape[1] + 30}

    with post(port, prompt=ids[0].tolist(), max_tokens=30, ignore_eos=True, temperature=0.0) as reply:
        whole = json.load(reply)
    assert (whole["choices"][0]["text"], whole["usage"]) == (expected, usage)
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    with post(port, prompt=text, max_tokens=30, ignore_eos=True, **streaming) as reply:
        *events, last, done = (line.removeprefix(b"data: ") for line in reply.read().split(b"\n\n")[:-1])
    choices = [json.loads(event)["choices"][0] for event in events]
    assert "".join(choice["text"] for choice in choices) == expected
    assert [choice["finish_reason"] for choice in choices] == [None] * 29 + ["length"]
    assert (json.loads(last)["usage"], done) == (usage, b"[DONE]")


def test_an_answer_ends_at_the_end_token(port):
    for first in range(500):
        with post(port, prompt=[first], max_tokens=20) as reply:
            answer = json.load(reply)
        if answer["usage"]["completion_tokens"] < 20:
            break
    assert answer["choices"][0]["finish_reason"] == "stop"


def test_a_client_that_goes_away_frees_its_memory(port):
    with post(port, prompt=[5] * 10, max_tokens=2000, ignore_eos=True, stream=True) as reply:
        reply.readline()
        assert health(port) == {"running": 1, "used_pages": 3 * 63}
    # Had the first gone on, it would still be running when this shorter one ends.
    post(port, prompt=[5], max_tokens=50, ignore_eos=True).close()
    assert health(port)["used_pages"] <= 3 * 2
    eventually(lambda: health(port) == {"running": 0, "used_pages": 0})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"prompt": ""}, "no tokens"),
        ({"prompt": [512]}, "from 0 to 511"),
        ({"prompt": [1] * 2000, "max_tokens": 49, "stream": True}, "may have 2048 tokens"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ({"prompt": "a", "temperature": 0.7}, "temperature: Input should be 0"),
        ({"prompt": "a", "echo": True}, "echo"),
        ({"messages": []}, "prompt: Field required"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(port, body, message):
    with pytest.raises(HTTPError) as refusal:
        post(port, **body)
    assert refusal.value.code == 400 and message in json.load(refusal.value)["error"]["message"]


def test_a_load_gets_the_servers_own_figures(port, monkeypatch):
    monkeypatch.setattr(recorder, "series", type(recorder.series)())
    monkeypatch.setattr(recorder, "warnings", type(recorder.warnings)())
    urlopen(f"http://127.0.0.1:{port}/stats").close()  # forgets the other tests' requests
    keys = {"concurrency": 8, "requests": 16, "input_tokens": 300, "output_tokens": 8}
    row = run_load(
        Load(api="completions", server_metrics=["/stats", "/metrics"], **keys),
        Target(local_url(port)),
        seed=0,
    )
    assert (row["failed_requests"], row["mean_output_tokens"], row["most_running"]) == (0, 8, 4)
    assert 0.19 < row["kept_share"] < 0.3 and row["waited_for_room"] > 0
    assert row["pressed_share_mean"] == 1  # of the measured requests: some of the warm-up's were too short
    assert (row["model_weights"], row["cache_dtype"]) == ("pretrained", "float32")


def test_a_shape_without_a_tokenizer_takes_each_word_for_a_token():
    codec = Codec(locate("random:llama-7b"))
    first, second, third = codec.encode("one two\none")
    assert first == third != second and codec.decoder([first])(17) == " 17" and not codec.end_tokens


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--method snapk", "did you mean snapkv"), ("--pool-gib 0", "--pool-gib must be above 0")],
)
def test_a_mistaken_flag_is_named(capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        parse(f"--port 1 --model random:llama-7b {flags}".split())
    assert message in capsys.readouterr().err
