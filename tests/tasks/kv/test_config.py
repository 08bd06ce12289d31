"""Checks that come before any trial."""

import inspect
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kvpress.utils import compute_n_kept

from tasks.kv.config import normalize
from tasks.kv.methods.presses import Budget, build_press
from tasks.kv.methods.spec import parse
from tasks.kv.study import prepare


def test_one_baseline_serves_every_budget_and_mode(configure):
    variants = [
        {"compression_factor": 2},
        {"kv_budget": 9},
        {"compression_mode": "async"},
        {"checkpoint": "x"},
    ]
    assert {configure(method="none", **axes) for axes in variants} == {configure()}


def test_equal_methods_have_one_spelling(configure):
    config = configure(method=" snapkv( window_size=8,kernel_size = 3 )")
    assert config.method == "snapkv(kernel_size=3, window_size=8)"
    assert normalize(asdict(config)) == asdict(config)


def test_a_method_with_its_own_budget_claims_no_factor(configure):
    assert configure(method="adakv(press=knorm(compression_ratio=0.5))").compression_factor is None


def test_arguments_and_the_budget_reach_an_inner_press():
    press = build_press(parse("adakv(press=snapkv(window_size=8), alpha_safeguard=0.3)"), Budget(4, 100, 2))
    assert (press.alpha_safeguard, press.press.window_size) == (0.3, 8)
    assert press.press.compression_ratio == pytest.approx(0.75)


@settings(derandomize=True, database=None)
@given(st.integers(1, 200_000), st.integers(1, 64))
def test_a_budget_keeps_exactly_its_tokens(tokens, factor):
    kept = max(1, tokens // factor)
    assert compute_n_kept(tokens, Budget(factor, tokens, 1).ratio) == kept
    assert compute_n_kept(tokens, Budget(tokens / kept, tokens, 1).ratio) == kept


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"method": "knrom"}, "did you mean knorm"),
        ({"method": "snapkv(32)"}, "arguments need names"),
        ({"method": "snapkv(window_size="}, "write it like"),
        ({"method": "qfilter"}, "needs a download"),
        ({"method": "knorm", "compression_factor": 0.8}, "at least 1"),
        ({"method": "mlp", "compression_factor": 2.5}, "not an integer"),
        ({"method": "knorm", "kv_budget": 0}, "kv_budget must be at least 1"),
        ({"output_len": 1}, "output_len must be at least 2"),
        ({"engine": "tunned"}, "unknown engine"),
        ({"model": "llama-7b"}, "random:llama-7b"),
        ({"model": "random:llama-8b"}, "random:llama-7b"),
        ({"model": "./no/such/folder"}, "no model folder"),
        ({"model": "random:llama-7b", "input_len": 4090}, "at most 4096 tokens"),
    ],
)
def test_the_driver_refuses(configure, axes, message):
    with pytest.raises(ValueError, match=message):
        configure(**axes)


@pytest.mark.parametrize(
    ("family", "axes", "message"),
    [
        ("llama", {"input_len": 2000}, "at most 2048 tokens, but input_len 2000 . output_len 64 is 2064"),
        ("mistral", {"input_len": 500}, "at most 512 tokens"),
        ("llava", {"input_len": 1970, "num_images": 1}, "16 image tokens"),
        ("llama", {"num_images": 1}, "takes no images"),
        ("llama", {"method": "snapkv(window=3)"}, "try window_size"),
        ("llama", {"method": "no.such:Press"}, "cannot import no.such:Press"),
        ("llama", {"method": "mlp", "checkpoint": "missing.pth"}, "does not exist"),
        ("llama", {"engine": "json:JSONDecoder"}, "not a subclass"),
        ("llama", {"prompts": "missing.txt"}, "cannot read texts"),
    ],
)
def test_prepare_refuses(configure, tiny, family, axes, message):
    config = asdict(configure(model=tiny(family), **axes))
    with pytest.raises(ValueError, match=message):
        prepare(**{name: config[name] for name in inspect.signature(prepare).parameters})
