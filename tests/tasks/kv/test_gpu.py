"""What only a GPU can show: the second stream, the graph, and memory at a realistic width."""

import json

import pytest
import torch

from tasks.kv import kv
from tasks.kv.generation import continuation, time_generation, warm_up
from tasks.kv.methods.table import METHODS, Trait
from tasks.kv.models.shapes import SHAPES

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Four layers of the 7B shape: kernels are long enough for the host to run ahead, so races show."""
    folder = tmp_path_factory.mktemp("wide")
    (folder / "config.json").write_text(json.dumps(SHAPES["random:llama-7b"] | {"num_hidden_layers": 4}))
    return f"random:{folder}"


@pytest.mark.parametrize("engine", ["tuned", "transformers"])
@pytest.mark.parametrize("method", ["streaming_llm", "knorm", "snapkv", "mlp"])
def test_asynchronous_compression_yields_the_same_cache(parts, wide, engine, method):
    built, prompts, compressor = parts(
        engine, "bfloat16", model=wide, method=method, batch_size=20, input_len=1024
    )

    def cache(asynchronous):
        compressor.asynchronous = asynchronous
        built.begin(prompts, 1, compressor)
        built.prefill()
        layers = (
            built.store.filled() if engine == "tuned" else [(x.keys, x.values) for x in built.cache.layers]
        )
        found = torch.stack([torch.stack(layer) for layer in layers])
        for keys, values in layers:  # the next pass must not get away with writing nothing
            keys.zero_(), values.zero_()
        return found

    with torch.no_grad():
        expected = cache(asynchronous=False)
        assert expected.std() > 0.1
        for _ in range(3):
            assert torch.equal(cache(asynchronous=True), expected)


def test_asynchronous_compression_runs_beside_the_model(parts, wide, tmp_path):
    built, prompts, compressor = parts(
        "tuned", "bfloat16", model=wide, method="mlp", compression_mode="async", batch_size=8, input_len=2048
    )
    time_generation(built, prompts, 2, compressor)
    built.begin(prompts, 1, compressor)
    with (
        torch.no_grad(),
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
    ):
        built.prefill()
        torch.cuda.synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [(e["args"]["stream"], e["ts"], e["ts"] + e["dur"]) for e in events if e.get("cat") == "kernel"]
    assert len({stream for stream, _, _ in kernels}) == 2
    assert any(a[0] != b[0] and a[1] < b[1] < a[2] for a in kernels for b in kernels)


def test_the_graph_in_half_precision_matches_transformers(parts, wide):
    axes = {"model": wide, "method": "streaming_llm", "batch_size": 3, "input_len": 700}
    tokens, expected = continuation(*parts("transformers", "bfloat16", **axes), 6)
    built, prompts, compressor = parts("tuned", "bfloat16", **axes)
    _, actual = continuation(built, prompts, compressor, tokens)
    assert built.graph is not None
    assert (actual - expected).float().norm() / expected.float().norm() < 0.05
    _, uncompressed = continuation(built, prompts, None, tokens)
    assert (uncompressed - expected).float().norm() / expected.float().norm() > 0.25


@pytest.mark.parametrize(
    ("method", "mode"),
    [
        *((method, "sync") for method in ("none", "streaming_llm", "knorm", "snapkv", "expected_attention")),
        *((method, mode) for method in ("mlp", "fp8(press=snapkv)") for mode in ("sync", "async")),
    ],
)
def test_a_replayed_prefill_gives_other_prompts_their_own_logits_and_cache(parts, wide, method, mode):
    axes = {"model": wide, "method": method, "compression_mode": mode, "batch_size": 4, "input_len": 200}
    built, prompts, compressor = parts("tuned", "bfloat16", **axes)
    tokens, expected = continuation(built, prompts[2:], compressor, 3)
    assert not built.replays_prefill
    warm_up(built, prompts[:2], 4, compressor, whole=False)
    found_tokens, found = continuation(built, prompts[2:], compressor, 3)
    assert built.replays_prefill and torch.equal(found_tokens, tokens) and torch.equal(found, expected)
    timing = time_generation(built, prompts[:2], 4, compressor)
    own = timing.background_ms if mode == "async" else timing.exposed_in_prefill_ms
    assert own == 0 if method == "none" else 0 < own < timing.first_token_ms
    assert timing.original.tokens == 200 and built.graph_bytes() > 400 * 22016 * 2


@pytest.mark.parametrize(
    ("axes", "is_replayed"),
    [
        ({"method": "random"}, True),
        ({"method": "kvpress:SnapKVPress", "input_len": 100}, False),
        ({"method": "observed_attention"}, False),
        ({"batch_size": 70}, False),
    ],
)
def test_a_row_says_whether_its_prefill_was_a_graph(trial, axes, is_replayed):
    assert trial(**axes)["prefill_graph"] == is_replayed


def test_snapkv_keeps_what_kvpress_keeps_of_a_long_prompt(parts, wide):
    kept = []
    for method in ("snapkv", "kvpress:SnapKVPress"):
        built, prompts, compressor = parts(
            "tuned", "bfloat16", model=wide, method=method, batch_size=1, input_len=3584
        )
        continuation(built, prompts, compressor, 1)
        kept.append(torch.stack([keys[:, :, :-1].sort(2).values for keys, _ in built.store.filled(1)]))
    assert torch.equal(*kept)


def is_fused(name):
    return "decoding" not in name and not METHODS[name].traits & ~(Trait.ONE_ROW | Trait.RENUMBERS)


@pytest.mark.parametrize("name", [name for name in METHODS if is_fused(name)])
def test_every_press_is_replayed_or_runs_as_it_is(trial, name):
    row = trial(method=name, batch_size=1, input_len=300, compression_factor=2)
    assert row["compression_time_ms"] > 0


def test_the_uncompressed_cache_never_exists(wide):
    axes = {"model": wide, "batch_size": 64, "input_len": 1024, "output_len": 2, "passes": 1}
    plain, pressed = kv(**axes), kv(method="knorm", **axes)
    freed = (pressed["original_cache_bytes"] - pressed["compressed_cache_bytes"]) / 2**30
    assert plain["memory_peak_gb"] - pressed["memory_peak_gb"] == pytest.approx(freed, rel=0.1)


def test_an_asynchronous_row_has_both_times(trial):
    row = trial(method="mlp", compression_mode="async")
    assert row["compression_time_ms"] > 0 and row["compression_exposed_ms"] > 0
    assert row["compression_time_ms"] != row["compression_exposed_ms"]
    assert (row["engine_used"], row["cuda_graph"]) == ("tuned", True)
