"""The task, called as a sweep calls it."""

import subprocess
import sys
import time

import kvpress
import pytest

from orchestrator import Unsupported
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.plugins import resolve
from tasks.kv.quality import METRICS

BYTES_PER_TOKEN = 3 * 2 * 2 * 16 * 4  # layers, keys and values, heads, head size, float32

PLUGINS = """
import time
from dataclasses import dataclass
import kvpress, torch

class Stride(torch.nn.Module):
    calls = 0
    def __init__(self, compression_factor, sleep=0):
        super().__init__()
        self.step, self.sleep = compression_factor, sleep
    def forward(self, keys, values):
        if keys.is_cuda:
            torch.cuda.synchronize()
        time.sleep(self.sleep)
        Stride.calls += 1
        return keys[:, :, :: self.step], values[:, :, :: self.step]

@dataclass
class ValueNorm(kvpress.ScorerPress):
    def score(self, module, hidden_states, keys, values, attentions, kwargs):
        return values.norm(dim=-1)

class Poison(torch.nn.Module):
    def forward(self, keys, values):
        return keys, values * torch.nan
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


@pytest.mark.parametrize("engine", ["transformers", "tuned"])
def test_the_metrics_agree_with_each_other_and_with_the_cache(trial, engine):
    row = trial(method="knorm", engine=engine, passes=3)
    assert (row["original_kv_len"], row["compressed_kv_len"], row["actual_compression_ratio"]) == (60, 12, 5)
    sizes = [row[f"{name}_cache_bytes"] for name in ("original", "compressed", "final")]
    assert sizes == [2 * tokens * BYTES_PER_TOKEN for tokens in (60, 12, 15)]
    parts = [row[f"{name}_time_ms"] for name in ("prefill", "compression", "decode")]
    assert min(parts) > 0 and sum(parts) == pytest.approx(row["total_time_ms"])
    assert row["time_to_first_token_ms"] + 3 * row["time_per_token_ms"] == pytest.approx(row["total_time_ms"])
    assert row["overall_throughput"] == pytest.approx(2 * 64 / row["total_time_ms"] * 1e3)
    assert row["prefill_throughput"] == pytest.approx(2 * 60 / row["prefill_time_ms"] * 1e3)
    assert row["decode_throughput"] == pytest.approx(2 * 3 / row["decode_time_ms"] * 1e3)
    assert row["memory_peak_gb"] > 0
    assert (row["engine_used"], row["model_weights"], row["distinct_prompts"]) == (engine, "pretrained", 2)


@pytest.mark.parametrize(
    ("passes", "sleep", "timed", "warm_up_chunks"),
    [(None, 0, 3, 1), (None, 0.02, 1, 1), (3, 0.02, 3, 2), (1, 0, 1, 2)],
)
def test_only_the_default_cuts_passes_and_warm_up(
    trial, plugins, monkeypatch, passes, sleep, timed, warm_up_chunks
):
    monkeypatch.setattr("tasks.kv.engines.prefill.CHUNK_TOKENS", 60)  # two chunks, of three layers each
    monkeypatch.setattr("tasks.kv.trial.LONG_PASS_MS", 6 * 20 if sleep else 60_000)
    row = trial(method=f"{plugins}:Stride(sleep={sleep})", engine="tuned", passes=passes)
    assert row["timed_passes"] == timed
    assert resolve(f"{plugins}:Stride").calls == 3 * (warm_up_chunks + 2 * timed)


def test_a_warm_up_is_done_again_if_the_device_rested_in_it(trial, plugins, monkeypatch):
    ready, waits = TunedEngine.ready, [0.7]
    monkeypatch.setattr(
        TunedEngine, "ready", lambda self: (time.sleep(waits.pop() if waits else 0), ready(self))
    )
    row = trial(method=f"{plugins}:Stride", engine="tuned", passes=None)
    assert resolve(f"{plugins}:Stride").calls == 3 * (2 + row["timed_passes"])


def test_none_has_no_compression_time(trial):
    row = trial()
    assert (row["compression_time_ms"], row["actual_compression_ratio"]) == (None, 1)


def test_a_slow_compressor_is_charged_to_compression(trial, plugins):
    row = trial(method=f"{plugins}:Stride(sleep=0.05)")
    assert row["compression_time_ms"] >= 3 * 50 and not row["prefill_graph"]
    assert row["time_to_first_token_ms"] - row["prefill_time_ms"] == pytest.approx(row["compression_time_ms"])


@pytest.mark.parametrize("name", ["Stride", "ValueNorm"])
def test_the_users_module_or_press_gets_the_budget(trial, plugins, name):
    assert trial(method=f"{plugins}:{name}", compression_factor=3)["compressed_kv_len"] == 20


def test_a_slice_does_not_keep_the_whole_cache_alive(parts, tiny, plugins):
    engine, prompts, compressor = parts(model=tiny(), method=f"{plugins}:Stride", input_len=60)
    engine.begin(prompts, 1, compressor)
    engine.prefill()
    held = sum(x.untyped_storage().nbytes() for y in engine.cache.layers for x in (y.keys, y.values))
    assert held == engine.cache_size().bytes == 12 * BYTES_PER_TOKEN


def test_a_broken_cache_is_an_error_and_not_a_fast_row(trial, plugins):
    with pytest.raises(FloatingPointError, match="NaN"):
        trial(method=f"{plugins}:Poison")


@pytest.mark.parametrize("method", ["adakv", "think"])
def test_a_press_that_frees_no_memory_shows_it(trial, method):
    row = trial(method=method, engine="transformers")
    assert row["compressed_cache_bytes"] == row["original_cache_bytes"]


def test_a_press_that_works_while_decoding_is_timed_there(trial, monkeypatch):
    score = kvpress.KnormPress.score
    monkeypatch.setattr(kvpress.KnormPress, "score", lambda *given: time.sleep(0.05) or score(*given))
    row = trial(method="decoding(compression_interval=3)", engine="transformers")
    assert row["final_cache_bytes"] == 2 * 12 * BYTES_PER_TOKEN
    in_the_steps = 3 * row["time_per_token_ms"] - row["decode_time_ms"]
    assert min(in_the_steps, row["compression_time_ms"]) >= 3 * 50  # each of three layers, once


@pytest.mark.parametrize(("method", "kept"), [("knorm", 17), ("mlp", 15), ("mean_pool", 15)])
def test_a_budget_in_tokens(trial, method, kept):
    assert trial(method=method, kv_budget=17, input_len=57)["compressed_kv_len"] == kept


def test_image_tokens_are_in_the_cache_and_reported_apart(trial, tiny):
    row = trial(model=tiny("llava"), num_images=2, input_len=48, method="streaming_llm")
    assert (row["image_tokens"], row["original_kv_len"], row["compressed_kv_len"]) == (32, 80, 16)


def test_random_weights_are_named_and_have_no_quality(trial, tiny):
    model, mlp = trial(model=f"random:{tiny()}", quality_prompts=1), trial(method="mlp", quality_prompts=1)
    assert (model["model_weights"], mlp["compressor_weights"]) == ("random", "random")
    for row in (model, mlp):
        assert [row[name] for name in METRICS] == [None] * 6
        assert "random weights" in row["quality_note"]


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"method": "adakv", "engine": "tuned"}, "engine=transformers"),
        ({"method": "chunkkv"}, "batch_size=1"),
        ({"method": "decoding", "engine": "transformers"}, "would never compress"),
        ({"method": "kvzip", "batch_size": 1, "compression_mode": "async"}, "asynchronously"),
    ],
)
def test_what_cannot_run_as_asked_is_unsupported(trial, axes, reason):
    with pytest.raises(Unsupported, match=reason):
        trial(**axes)


def test_asynchronous_compression_never_runs_as_synchronous(trial, device):
    if device == "cuda":
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(Unsupported, match="second CUDA stream"):
        trial(method="knorm", compression_mode="async")


def test_the_sweep_file_does_not_import_torch(request):
    code = "import sys, sweeps.kv; sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=request.config.rootpath).returncode == 0
