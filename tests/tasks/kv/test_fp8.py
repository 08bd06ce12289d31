"""The FP8 cache: what it stores, what it costs in quality, and how it is named."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Unsupported
from tasks.kv.engines import fp8, prefill
from tasks.kv.generation import continuation

ENGINES = ["transformers", "tuned"]


def distance(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@given(st.integers(-9, 12), st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
def test_rounding_loses_three_percent_at_any_magnitude(exponent, dtype):
    torch.manual_seed(0)
    keys, values = (torch.randn(2, 3, 50, 16) * 2.0**exponent).to(dtype), torch.randn(2, 3, 50, 16).to(dtype)
    keys[1, 2] = 0
    for restored, x in zip(fp8.restore(*fp8.to_fp8(keys, values), dtype), (keys, values), strict=True):
        assert 0.02 < distance(restored.float(), x.float()) < 0.03


def test_a_later_token_beyond_the_range_saturates():
    ones = torch.ones(1, 1, 1, 4)
    *_, scales = fp8.to_fp8(ones, ones)
    keys, values = fp8.restore(*fp8.quantize(7 * ones, -1e4 * ones, scales), scales, torch.float32)
    assert (keys.unique().item(), values.unique().item()) == (7, -14)


@pytest.mark.parametrize("press", [None, "snapkv(window_size=16)", "pyramidkv(window_size=16)", "mean_pool"])
def test_both_engines_round_what_the_press_keeps(parts, tiny, monkeypatch, press):
    monkeypatch.setattr(prefill, "CHUNK_TOKENS", 400)
    axes = {"model": tiny(), "batch_size": 3, "input_len": 200, "compression_factor": 2}
    exact, prompts, compressor = parts("tuned", method=press or "none", **axes)
    tokens, expected = continuation(exact, prompts, compressor, 5)
    found = []
    for name in ENGINES:
        engine, _, compressor = parts(name, method=f"fp8(press={press})" if press else "fp8", **axes)
        found.append(continuation(engine, prompts, compressor, tokens)[1])
        scales = 3 * 3 * 2 * 2 * 4  # layers, prompts, heads, keys and values, bytes
        assert engine.cache_size() == (exact.cache_size().tokens, exact.cache_size().bytes // 4 + scales)
    assert 0.005 < distance(found[0], expected) < 0.08
    assert distance(*found) < distance(found[0], expected) / 10


def test_a_row_has_the_real_bytes(trial):
    row = trial(method="fp8", dtype="float16")
    assert row["actual_compression_ratio"] == 1 and row["compression_time_ms"] > 0
    assert row["compressed_cache_bytes"] == row["original_cache_bytes"] // 2 + 3 * 2 * 2 * 2 * 4


def test_only_a_wrapped_press_takes_a_budget(configure, tmp_path):
    assert configure(method="fp8()") == configure(method="fp8", compression_factor=8, kv_budget=9)
    assert configure(method="fp8(press=knorm)", compression_factor=8).compression_factor == 8
    assert configure(method="fp8(press=knorm(compression_ratio=0.5))").compression_factor is None
    assert configure(method="fp8(press=mlp)", checkpoint=str(tmp_path)).checkpoint == str(tmp_path)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("fp8(press=none)", "wraps one press"),
        ("fp8(press=fp8)", "wraps one press"),
        ("fp8(press=3)", "wraps one press"),
        ("fp8(scale=1)", "wraps one press"),
        ("fp8(press=snapk)", "did you mean snapkv"),
        ("block(press=fp8)", "cannot be part of another method"),
    ],
)
def test_a_mistaken_method_is_named(configure, method, message):
    with pytest.raises(ValueError, match=message):
        configure(method=method)


def test_what_cannot_hold_fp8_is_unsupported(trial, request):
    with pytest.raises(Unsupported, match="has no FP8 cache"):
        trial(method="fp8", engine=f"{request.config.rootpath}/examples/kv_engine.py:PlainEngine")
    with pytest.raises(Unsupported, match="cannot be held in FP8"):
        trial(method="fp8(press=decoding(compression_interval=2))", engine="transformers")
