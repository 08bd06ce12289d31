"""Continuous batching against the fixed-batch engine, with requests that come and go."""

import random
from collections import defaultdict

import pytest
import torch

from tasks.kv.generation import continuation
from tasks.kv.methods.compressor import build_compressor
from tasks.kv.prompts.batch import Prompts, Span
from tasks.kv.serving.batch import padded_size
from tasks.kv.serving.request import Refused, Request
from tasks.kv.serving.scheduler import DecodingFailed
from tasks.kv.serving.server import build
from tasks.kv.serving.settings import Settings

PAGE_GIB = 2 * 2 * 32 * 16 * 4 / 2**30  # of the tiny Llama in float32


@pytest.fixture
def server(configure, tiny):
    def make(family="llama", pages=2000, max_batch=12, chunk=0, **axes):
        small = {"model": tiny(family), "dtype": "float32", "compression_factor": 3, "quality_prompts": 0}
        config = configure(**small | axes)
        return build(
            Settings(
                config,
                pool_gib=(pages + 1) * PAGE_GIB,
                max_batch=max_batch,
                max_tokens=400,
                prefill_chunk=chunk,
            )
        )

    return make


def prompt(rng, length):
    return rng.sample(range(500), length)


@torch.no_grad()
def alone(parts, ids, steps, config):
    """What the fixed-batch engine writes greedily for one prompt, and its logits after each token."""
    engine = parts.reader.engine
    prompts = Prompts(torch.tensor([ids], device=engine.device), (Span(0, len(ids), False),))
    compressor = build_compressor(config, parts.source, prompts, torch.float32)
    tokens, logits = continuation(engine, prompts, compressor, steps)
    return tokens[0].tolist(), logits[0]


def drain(scheduler, after_each=lambda: None):
    """Run until nothing is left to do, and return what each request got."""
    got = defaultdict(list)

    def deliver(requests, tokens):
        for request, token in zip(requests, tokens, strict=True):
            got[request].append(token)

    while not scheduler.is_idle:
        scheduler.advance(deliver)
        after_each()
    scheduler.flush()
    return got


@pytest.mark.parametrize(
    ("family", "axes"),
    [
        ("llama", {"method": "none"}),
        ("qwen3", {"method": "pyramidkv(window_size=16)"}),  # each layer keeps another number of tokens
        ("mistral", {"method": "key_rerotation(press=snapkv)", "kv_budget": 70}),
        ("llama-longrope", {"method": "fp8"}),
        ("qwen2", {"method": "fp8(press=snapkv)"}),
        ("llama", {"method": "fp8(press=snapkv)", "compression_mode": "async"}),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(map(str, value.values())),
)
@torch.no_grad()
def test_each_request_gets_the_logits_of_the_fixed_batch_engine(server, configure, request, family, axes):
    if "compression_mode" in axes:
        request.getfixturevalue("gpu")
    parts, rng = server(family, **axes), random.Random(0)
    batch, shortest = parts.scheduler.batch, 128 if "kv" in axes["method"] else 1
    for stored in (batch.pool.keys, batch.pool.values):  # reading what no request has written must show
        stored.view(torch.uint8).fill_(255)
    waiting = [(tuple(prompt(rng, rng.randint(shortest, 330))), rng.randint(1, 12)) for _ in range(14)]
    found, sizes = defaultdict(list), set()
    while waiting or batch.members:
        while waiting and len(batch.members) < batch.most_rows and (not batch.members or rng.random() < 0.7):
            ids, steps = member = waiting.pop()
            batch.join(member, parts.reader(list(ids)), steps)
        sizes.add(len(batch.members))
        for member, logits in zip(list(batch.members), batch.step().clone(), strict=True):
            found[member].append(logits)
            if len(found[member]) == member[1]:
                batch.leave(member)

    assert len(found) == 14 and len(sizes) > 4 and batch.pool.free_pages == batch.pool.pages
    config = configure(**{"model": parts.source.name, "compression_factor": 3} | axes)
    # A last bit that differs with the batch's size can tip a key into the next value of FP8.
    tolerance = 2e-2 if "fp8" in axes["method"] else 5e-4
    for (ids, steps), logits in found.items():
        _, expected = alone(parts, ids, steps, config)
        torch.testing.assert_close(torch.stack(logits), expected, atol=tolerance, rtol=1e-3)


@pytest.mark.parametrize(("method", "at_once"), [("none", 2), ("streaming_llm", 5), ("fp8", 8)])
def test_requests_wait_for_room_and_compression_makes_more(server, configure, method, at_once):
    parts, rng = server(method=method, pages=3 * 2 * 5), random.Random(1)  # layers, requests, pages
    requests = [Request(prompt(rng, 150), 6) for _ in range(9)]
    for request in requests:
        parts.scheduler.submit(request)
    got = drain(parts.scheduler)

    assert list(got) == requests, "they were not served in the order that they came"
    config = configure(model=parts.source.name, method=method, compression_factor=3)
    assert all(got[request] == alone(parts, request.prompt, 6, config)[0] for request in requests)
    metrics, pool = parts.scheduler.tally.metrics(), parts.scheduler.batch.pool
    assert metrics["most_running"] == at_once and metrics["waited_for_room"] == -(-9 // at_once) - 1
    assert metrics["kept_share"] == (1 / 3 if method == "streaming_llm" else 1)
    assert pool.free_pages == pool.pages


@pytest.mark.parametrize(("method", "unpressed"), [("knorm", "none"), ("fp8(press=knorm)", "fp8")])
def test_lazy_presses_only_while_the_pool_would_run_short(server, configure, method, unpressed):
    pages = 3 * 6 * 9 // (4 if "fp8" in method else 1)  # layers, pages, requests
    parts, rng = server(method=method, compression_mode="lazy", pages=pages + 1), random.Random(4)
    scheduler, got = parts.scheduler, {}

    def arrive(*answers):
        for length in answers:
            scheduler.submit(Request(prompt(rng, 170), length))

    def replace_the_first_three():  # whose pages are then free, while the load goes on
        if scheduler.admitted == 8 and len(scheduler.batch.members) == 3 and not late:
            late.append(arrive(2))

    late = []
    for answers in ([2, 2], [3, 3, 3, 8, 8, 8], [2]):
        arrive(*answers)
        got |= drain(scheduler, replace_the_first_three)
    methods = [unpressed] * 5 + [method] * 4 + [unpressed]
    for (request, tokens), its in zip(got.items(), methods, strict=True):
        config = configure(model=parts.source.name, method=its, compression_factor=3)
        assert tokens == alone(parts, request.prompt, request.max_tokens, config)[0]
    assert (scheduler.pressed, scheduler.admitted, scheduler.tally.waited) == (4, 10, 0)


def test_lazy_presses_a_request_that_would_not_fit_otherwise(server):
    scheduler = server(method="knorm", compression_mode="lazy", pages=3 * 5).scheduler
    scheduler.submit(request := Request(prompt(random.Random(5), 300), 4))
    assert len(drain(scheduler)[request]) == 4 and scheduler.pressed == 1


def test_lazy_means_nothing_without_a_press(configure):
    modes = [
        configure(method=one, compression_mode="lazy").compression_mode for one in ("none", "fp8", "tova")
    ]
    assert modes == ["sync", "sync", "lazy"]


@pytest.mark.parametrize(("chunk", "steps"), [(0, 0), (100, 6), (200, 3), (599, 1)])
def test_decoding_goes_on_after_each_chunk_of_prefill(server, configure, chunk, steps):
    parts, rng = server(method="snapkv", chunk=chunk), random.Random(6)
    scheduler, made = parts.scheduler, []
    running, *long = requests = [Request(prompt(rng, length), 12) for length in (20, 300, 300)]
    scheduler.submit(running)

    def follow():
        if scheduler.admitted == 1 and not made:
            made.append(running.tokens_made)
            for request in long:
                scheduler.submit(request)
        elif scheduler.admitted == 3 and len(made) == 1:
            made.append(running.tokens_made)

    got = drain(scheduler, follow)
    assert made == [1, 1 + steps]  # each of the three layers of a long prompt is 100 tokens of work
    for request, method in zip(requests, ("none", "snapkv", "snapkv"), strict=True):
        config = configure(model=parts.source.name, method=method, compression_factor=3)
        assert got[request] == alone(parts, request.prompt, 12, config)[0]


@pytest.mark.parametrize(
    ("family", "axes", "is_together"),
    [
        ("llama", {"method": "none"}, True),
        ("qwen3", {"method": "fp8(press=snapkv)"}, True),
        ("mistral", {"method": "key_rerotation(press=expected_attention)", "kv_budget": 70}, True),
        ("llama", {"method": "observed_attention"}, False),
        ("llama-longrope", {"method": "none"}, False),
    ],
)
def test_requests_that_come_and_go_get_the_answers_that_they_get_alone(server, family, axes, is_together):
    answers, passes = [], []
    for chunk in (0, 500):
        parts, rng = server(family, chunk=chunk, pages=90, **axes), random.Random(7)
        rows = []
        parts.reader.engine.model.lm.model.embed_tokens.register_forward_hook(
            lambda *call, r=rows: r.extend([len(call[2])] * (call[2].ndim == 3))  # not decode steps
        )
        requests = [Request(prompt(rng, rng.randint(40, 220)), rng.randint(1, 6)) for _ in range(12)]
        for request in requests:
            parts.scheduler.submit(request)
        got, pool = drain(parts.scheduler), parts.scheduler.batch.pool
        assert list(got) == requests and pool.free_pages == pool.pages and sum(rows) == 12
        answers.append(list(got.values()))
        passes.append(len(rows))
    assert (
        answers[0] == answers[1] and passes[0] == 12 and (passes[1] <= 6 if is_together else passes[1] == 12)
    )


def test_a_step_that_fails_during_a_prefill_is_not_blamed_on_the_prompt(server, monkeypatch):
    scheduler, rng = server(chunk=50).scheduler, random.Random(8)
    monkeypatch.setattr(scheduler.batch, "step", lambda: 1 / 0)
    for _ in range(2):
        scheduler.submit(Request(prompt(rng, 200), 5))
    with pytest.raises(DecodingFailed, match="ZeroDivisionError"):
        drain(scheduler)


@pytest.mark.parametrize("chunk", [0, 1024])
def test_a_cancelled_request_frees_its_memory_wherever_it_is(server, chunk):
    parts, rng = server(pages=3 * 10, chunk=chunk), random.Random(2)
    scheduler, pool = parts.scheduler, parts.scheduler.batch.pool
    running, prefilled, queued, last = requests = [Request(prompt(rng, 100), 200) for _ in range(4)]
    last.max_tokens = 3
    for request in requests:
        scheduler.submit(request)

    def cancel_three():
        if running.tokens_made == 4 and not running.is_cancelled:
            assert pool.free_pages == 0
            running.is_cancelled = prefilled.is_cancelled = queued.is_cancelled = True

    got = drain(scheduler, cancel_three)
    assert {request: len(tokens) for request, tokens in got.items()} == {running: 5, last: 3}
    assert pool.free_pages == pool.pages == 30


@pytest.mark.parametrize("chunk", [0, 1024])
def test_a_request_that_cannot_be_served_is_refused_and_the_others_go_on(server, chunk):
    parts, rng = server(method="snapkv(window_size=140)", pages=3 * 3, chunk=chunk), random.Random(3)
    too_short, too_large = Request(prompt(rng, 130), 2), Request(prompt(rng, 300), 2)
    unpressed, one_token = Request(prompt(rng, 20), 3), Request(prompt(rng, 200), 1)
    for request in (too_short, too_large, unpressed, one_token):
        parts.scheduler.submit(request)
    got = drain(parts.scheduler)
    assert isinstance(got[too_short][0], Refused) and "window size" in str(got[too_short])
    assert "MiB of cache, and the pool has" in str(got[too_large])
    assert (len(got[unpressed]), len(got[one_token])) == (3, 1)


def test_a_graph_is_never_much_larger_than_its_batch():
    assert all(rows <= padded_size(rows) < rows + max(8, rows / 4) for rows in range(1, 2000))
    assert len({padded_size(rows) for rows in range(1, 513)}) == 31
