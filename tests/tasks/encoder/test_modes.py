import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from transformers.models.modernbert.modeling_modernbert import ModernBertPredictionHead

from orchestrator import Unsupported
from tasks.encoder import compile_cache, encoder

pytestmark = pytest.mark.usefixtures("own_cache")
SHORT = {"seconds": 0.01, "seq_len": 16, "batch_size": 2, "dtype": "fp32"}


@pytest.mark.slow  # a cold compile runs a C++ compiler
def test_compiling_is_cold_then_warm_and_a_fallback_is_named(tiny, texts_of, monkeypatch):
    model = tiny(num_hidden_layers=1)
    axes = SHORT | {
        "mode": "compile",
        "texts": texts_of(3, 4, 9, 12, 7, 7),
        "padding": "dynamic",
        "pad_multiple": 1,
    }
    cold, warm = encoder(model, **axes), encoder(model, **axes)
    assert (cold["compile_cache"], cold["compile_warm_s"]) == ("cold", None) and cold["compile_cold_s"] > 0
    assert (warm["compile_cache"], warm["compile_cold_s"]) == ("warm", None) and warm["compile_warm_s"] > 0
    for row in (cold, warm):
        assert (row["compiled"], row["graph_breaks"], row["eager_matmuls"]) == ("fully", 0, 0)
        assert (row["batch_shapes"], row["compiled_graphs"]) == (3, 1) and row["logits_max_error"] < 1e-4

    monkeypatch.setattr(
        ModernBertPredictionHead, "forward", torch.compiler.disable(ModernBertPredictionHead.forward)
    )
    broken = encoder(model, **axes)
    assert broken["compiled"] == "partly" and broken["graph_breaks"] >= 1 and broken["eager_matmuls"] >= 1


def test_a_compile_that_did_nothing_is_not_a_result(tiny, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    with pytest.raises(Unsupported, match="compiled nothing"):
        encoder(tiny(), mode="compile", **SHORT)


def test_one_trial_at_a_time_fills_a_cache():
    def enter(_):
        with compile_cache.exclusive("key") as filled:
            time.sleep(0.05)
            return filled

    with ThreadPoolExecutor(3) as threads:
        assert sorted(threads.map(enter, range(3))) == [False, True, True]
    with compile_cache.exclusive("other key") as filled:
        assert not filled


def test_what_an_interrupted_compile_left_is_thrown_away():
    with pytest.raises(KeyboardInterrupt), compile_cache.exclusive("key"):
        leftover = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "half.so")
        leftover.touch()
        raise KeyboardInterrupt
    with compile_cache.exclusive("key") as filled:
        assert not filled and not leftover.exists()


@pytest.mark.parametrize("step", ["forward", "train"])
@pytest.mark.parametrize(
    ("family", "attention"),
    [("modernbert", "sdpa"), ("modernbert", "eager"), ("bert", "sdpa"), ("roberta", "sdpa")],
)
def test_cuda_graphs_give_eager_logits_for_every_shape(gpu, tiny, texts_of, family, attention, step):
    model = tiny(family, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    inputs = {"texts": texts_of(3, 4, 9, 12, 7), "padding": "dynamic"} if family == "modernbert" else {}
    row = encoder(model, mode="cuda_graph", attention=attention, step=step, **SHORT, **inputs)
    assert row["logits_relative_error"] < 1e-4 and row["batch_shapes"] == (3 if inputs else 1)


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_a_captured_training_step_learns(gpu, tiny, dtype, monkeypatch):
    model, losses = tiny(), []
    for rate in (0.0, 1e-3):
        monkeypatch.setattr("tasks.encoder.steps.LEARNING_RATE", rate)
        losses.append(
            encoder(model, mode="cuda_graph", step="train", **SHORT | {"dtype": dtype})["final_loss"]
        )
    assert losses[1] < 0.9 * losses[0]


@pytest.mark.parametrize("step", ["forward", "train"])
def test_compiled_code_can_be_captured(gpu, tiny, step):
    row = encoder(tiny(num_hidden_layers=1), mode="compile_cuda_graph", step=step, **SHORT)
    assert row["compiled"] == "fully" and row["logits_relative_error"] < 1e-4


def test_a_graphs_peak_includes_its_activations(gpu, tiny):
    model, axes = tiny(intermediate_size=4096), SHORT | {"seq_len": 256, "batch_size": 128}
    activation_gb = 128 * 256 * 2 * 4096 * 4 / 2**30
    eager, graph = (encoder(model, mode=mode, **axes)["memory_peak_gb"] for mode in ("eager", "cuda_graph"))
    assert eager > activation_gb and graph == pytest.approx(eager, rel=0.15)


def test_tf32_is_really_used_and_does_not_leak(gpu, tiny):
    model = tiny(hidden_size=256)
    tf32, fp32 = (encoder(model, **SHORT | {"dtype": dtype, "batch_size": 32}) for dtype in ("tf32", "fp32"))
    assert tf32["logits_relative_error"] > 2e-5 > fp32["logits_relative_error"]
