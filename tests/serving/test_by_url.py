"""Servers that already run, their keys and their certificates."""

import subprocess
from itertools import pairwise

import pytest

from orchestrator import BadInput, Load, Server, Sweep, grid, load
from orchestrator.cli.cmd import read
from orchestrator.errors import SweepStopped
from orchestrator.model.status import Status
from orchestrator.subjects.served.settings import base_url
from tests.kit import job_of, on_a_slot, raysweep
from tests.serving.kit import made_up_trace
from tests.serving.test_served import SCRIPTED

KEY = "made-up-Key-8f3a91"
SMALL = {"concurrency": 1, "requests": 3, "input_tokens": 16, "output_tokens": 2}


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_a_url_may_be_as_other_clients_take_it(ending):
    assert base_url(f"https://127.0.0.1:1/team{ending}") == "https://127.0.0.1:1/team"


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"url": "127.0.0.1:8000"}, {}, "must be like http://"),
        ({"url": "http://127.0.0.1:port"}, {}, "must be like http://"),
        (
            {"url": "http://me:secret@127.0.0.1"},
            {},
            "no user and no query; for a key, give the load api_key_env$",
        ),
        ({"command": "serve {trial__port}"}, {}, "either a command"),
        ({"cpus": 2}, {}, "takes no cpus"),
        ({"ready": "listening"}, {}, "ready by a path"),
        ({}, {"cold": True}, "cannot have the empty caches of --cold"),
    ],
)
def test_what_a_running_server_cannot_have_is_refused(keys, options, message):
    with pytest.raises(BadInput, match=message):
        job_of(Sweep(Load(**SMALL), grid(), server=Server(**{"url": "http://127.0.0.1:1"} | keys)), **options)


def test_an_outside_client_needs_a_reset():
    words = ["echo {trial__port}", "--server", "http://127.0.0.1:1"]
    with pytest.raises(BadInput, match="needs a reset"):
        job_of(read(words)[0])
    assert job_of(read([*words, "--reset", "/reset"])[0]).subject.why_one_at_a_time


def test_of_several_models_one_must_be_named(server):
    scripted = server("--models big small")
    with pytest.raises(BadInput, match=r"2 models \(big, small\): name one as the load's model"):
        scripted.run(concurrency=1)
    scripted.run(concurrency=1, model="small")
    assert {one["body"]["model"] for one in scripted.seen()} == {"small"}


def test_a_server_with_a_history_gets_the_same_lengths_in_new_words(server):
    scripted, keys = server(), {"concurrency": 1, "input_tokens": {"min": 20, "max": 60}}
    lengths = []
    for _ in range(2):
        assert scripted.run(target={"has_history": True}, **keys)["cached_share"] == 0
        lengths.append(scripted.series["input_tokens"])
    assert lengths[0] == lengths[1]


def test_a_key_that_is_not_set_is_refused_before_anything_starts():
    with pytest.raises(BadInput, match=r"\$NO_SUCH_KEY, which the load's api_key_env names, is not set"):
        job_of(Sweep(Load(**SMALL, api_key_env="NO_SUCH_KEY"), grid(), server=Server(SCRIPTED)))


def test_https_needs_a_trusted_certificate_and_a_key_is_never_shown(server, tmp_path, monkeypatch):
    for name in ("trusted", "unknown"):
        flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
        files = ["-subj", f"/CN={name}", "-keyout", tmp_path / name, "-out", tmp_path / name]
        subprocess.run(["openssl", "req", *flags.split(), *files], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted"))
    monkeypatch.setenv("PLAIN_NAME", KEY + "\n")
    kinds = [("trusted", KEY), ("trusted", "another"), ("unknown", KEY)]
    ports = [server(f"--certificate {tmp_path / name} --key {key}").port for name, key in kinds]
    running = Server(url="https://127.0.0.1:{port}/v1", reset="true")
    events = on_a_slot(Sweep(Load(**SMALL, api_key_env="PLAIN_NAME"), grid(port=ports), server=running))
    good, refused, untrusted = (event.trial for event in events)
    assert (good.status, good.metrics["failed_requests"]) == (Status.OK, 0), good.error
    assert "HTTP 401: it does not know Bearer ***" in refused.error and KEY not in repr(events)
    assert "name its file in $SSL_CERT_FILE" in untrusted.error


@pytest.mark.slow  # starts Ray
def test_two_servers_take_turns_on_the_same_windows(server, tmp_path):
    slow, fast = server("--ttft-ms 150"), server("--ttft-ms 30")
    made_up_trace(tmp_path, 200)
    (tmp_path / "two.yaml").write_text(f"""
server: {{url: "http://127.0.0.1:{{port}}"}}
load: {{trace: trace.jsonl, concurrency: 4, requests: 12, price: 2}}
grid: {{port: [{slow.port}, {fast.port}]}}
baseline: {{port: {slow.port}}}
""")
    done = raysweep("run", tmp_path / "two.yaml", "--repeats", 3, "--out", tmp_path / "run")
    said = " ".join(done.stdout.split())
    assert done.returncode == 0 and "faster" in said and "repeats shared one server process" in said, done
    assert "ran 3 times, against a server that was not restarted" in said and "fresh" not in said
    trials = load(tmp_path / "run").trials.sort_by("trial__started").to_pylist()
    assert all(one["trial__ended"] <= other["trial__started"] for one, other in pairwise(trials))
    windows = {(one["trial__repeat"], one["mean_input_tokens"]) for one in trials}
    assert len(windows) == len({length for _, length in windows}) == 3


@pytest.mark.slow  # starts Ray
def test_servers_with_other_contexts_are_not_compared_on_other_requests(tmp_path):
    file, served = made_up_trace(tmp_path, 200), Server(SCRIPTED + " --context {context}")
    keys = {"trace": str(file), "concurrency": 4, "requests": 12}
    sweep = Sweep(Load(**keys), grid(context=[150, 999]), server=served, baseline={"context": 999})
    for _ in range(2):  # a resume must not go on either
        with pytest.raises(SweepStopped, match="smallest context as context_tokens"):
            sweep.run(out=tmp_path / "run", repeats=3)
