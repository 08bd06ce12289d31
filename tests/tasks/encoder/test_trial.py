import itertools
import statistics

import pytest
import torch
from transformers import AutoModelForSequenceClassification

from orchestrator import Unsupported
from orchestrator.measure.recorder import recorder
from tasks.encoder import encoder, models
from tasks.encoder.steps import Forward
from tasks.encoder.study import prepare

SHORT = {"seconds": 0.01, "seq_len": 16, "batch_size": 2}
REAL = {
    "answerdotai/ModernBERT-base": 8192,
    "sentence-transformers/all-MiniLM-L6-v2": 512,  # a BERT
    "sentence-transformers/all-mpnet-base-v2": 512,  # as in RoBERTa, two of its 514 positions are reserved
}


@pytest.mark.parametrize("model", REAL)
def test_real_weights_on_real_texts(model, tmp_path, monkeypatch):
    monkeypatch.setattr("tasks.encoder.speed._FEWEST_BATCHES", 1)
    path = tmp_path / "texts.csv"
    path.write_text('id,text\n1,"Short, this."\n2,Hi\n3,' + "A much longer text. " * 5)
    row = encoder(model, 12, 1, texts=str(path), padding="dynamic", pad_multiple=1, seconds=0.01)
    tokenizer = models.locate(model).tokenizer
    tokens = sum(len(tokenizer(text)["input_ids"]) for text in ("Short, this.", "Hi")) + 12
    assert (row["real_tokens"], row["padded_tokens"], row["truncated_texts"]) == (tokens, tokens, 1)
    attention = "eager" if "mpnet" in model else "sdpa"
    assert (row["attention_used"], row["model_weights"]) == (attention, "pretrained, new head")
    assert 0 < row["logits_relative_error"] < 0.25 and len(row["model_revision"]) == 40


@pytest.mark.parametrize(("model", "limit"), REAL.items())
def test_a_length_past_the_limit_is_refused(model, limit):
    with pytest.raises(ValueError, match=f"seq_len {limit + 1} is too long: .* at most {limit} tokens"):
        prepare(model, limit + 1, None, None)


def test_roberta_runs_at_exactly_its_limit(tiny):
    model = tiny("roberta", max_position_embeddings=18)
    assert encoder(model, **SHORT)["real_tokens"] == 2 * 2 * 16
    with pytest.raises(ValueError, match="at most 16 tokens"):
        encoder(model, **SHORT | {"seq_len": 17})


def test_the_error_is_also_that_of_the_timed_calls(tiny, monkeypatch):
    model, forward, calls = tiny("bert"), Forward.__call__, itertools.count()
    assert encoder(model, **SHORT)["logits_max_error"] < 0.5
    monkeypatch.setattr(Forward, "__call__", lambda *arguments: forward(*arguments) + (next(calls) > 8))
    assert encoder(model, **SHORT)["logits_max_error"] > 0.5


def test_the_built_in_shapes_are_those_of_the_real_models():
    def shapes(name):
        with torch.device("meta"):
            model = AutoModelForSequenceClassification.from_config(models.locate(name).config)
        return model, {key: weight.shape for key, weight in model.named_parameters()}

    (ours, our_shapes), (real, real_shapes) = map(shapes, ["random:modernbert-base", next(iter(REAL))])
    assert our_shapes == real_shapes
    for setting in ("layer_types", "sliding_window", "classifier_pooling", "rope_parameters"):
        assert getattr(ours.config, setting) == getattr(real.config, setting)
    # mmBERT-base is published as 307M parameters, 110M of them outside the embeddings.
    assert shapes("random:mmbert-base")[0].model.num_parameters() // 10**6 == 306


@pytest.mark.parametrize(
    ("family", "settings", "attention"),
    [
        ("distilbert", {"hidden_dim": 48}, "sdpa"),
        ("deberta-v2", {}, "eager"),
        ("gpt2", {"pad_token_id": None}, "sdpa"),
        ("bart", {"decoder_layers": 1, "decoder_attention_heads": 2}, "sdpa"),
    ],
)
def test_other_families(tiny, family, settings, attention):
    row = encoder(tiny(family, **settings), dtype="fp32", **SHORT)
    assert row["attention_used"] == attention and row["logits_max_error"] < 1e-5


def test_the_metrics_follow_from_the_recorded_latencies(tiny, texts_of):
    recorder.series.clear()
    row = encoder(tiny(), 16, 2, texts=texts_of(3, 9, 5), seconds=0.05)
    (latencies,) = (series["values"] for series in recorder.samples() if series["name"] == "latency")
    seconds_per_pass = sum(latencies) / 1e3 / (len(latencies) / 2)
    assert row["timed_batches"] == len(latencies) >= 10
    assert row["samples_per_s"] == pytest.approx(3 / seconds_per_pass)
    assert row["tokens_per_s"] == pytest.approx(17 / seconds_per_pass)
    assert row["padded_tokens_per_s"] == pytest.approx(48 / seconds_per_pass)
    assert row["p50_ms"] == statistics.median_low(latencies) <= row["p95_ms"] <= row["p99_ms"]
    assert sum(ms <= row["p99_ms"] for ms in latencies) >= 0.99 * len(latencies)


@pytest.mark.parametrize(
    ("padding", "multiple", "padded"),
    [("fixed", 8, 100), ("dynamic", 1, 62), ("dynamic", 8, 80), ("sorted", 1, 44), ("sorted", 8, 68)],
)
def test_real_and_padded_tokens_are_counted_apart(tiny, texts_of, padding, multiple, padded):
    texts = texts_of(2, 30, 3, 9, 4)
    row = encoder(tiny(), 20, 2, texts=texts, padding=padding, pad_multiple=multiple, seconds=0.01)
    assert (row["samples"], row["real_tokens"], row["truncated_texts"]) == (5, 38, 1)
    assert row["padded_tokens"] == padded and row["padding_share"] == pytest.approx(1 - 38 / padded)


def test_a_large_file_is_sampled_alike_for_every_config(tiny, texts_of):
    texts, model = texts_of(*range(1, 41)), tiny()
    rows = [encoder(model, 64, size, texts=texts, max_texts=10, seconds=0.01) for size in (2, 5)]
    assert rows[0]["samples"] == 10 and rows[0]["real_tokens"] == rows[1]["real_tokens"] > 55
    assert rows[0]["texts_digest"] == rows[1]["texts_digest"]


def test_the_error_grows_as_the_precision_falls(tiny):
    model = tiny()
    rows = [encoder(model, dtype=dtype, attention="eager", **SHORT) for dtype in ("fp32", "fp16", "bf16")]
    errors = [row["logits_relative_error"] for row in rows]
    assert errors[0] == 0 < errors[1] < errors[2] < 0.1
    assert {(row["attention_used"], row["compiled"]) for row in rows} == {("eager", "no")}


def test_casting_leaves_the_rotary_frequencies_wide(tiny):
    model = models.load(models.locate(tiny()), "auto", "cpu").model
    models.cast(model, torch.bfloat16)
    assert {p.dtype for p in model.parameters()} == {torch.bfloat16}
    assert {buffer.dtype for buffer in model.buffers()} == {torch.float32}


def test_logits_that_overflow_are_not_a_result(tiny, tmp_path):
    model = models.load(models.locate(tiny()), "auto", "cpu").model
    torch.nn.init.constant_(model.classifier.bias, 1e6)
    model.save_pretrained(tmp_path)
    assert encoder(str(tmp_path), dtype="bf16", **SHORT)["model_weights"] == "pretrained"
    with pytest.raises(Unsupported, match="not finite"):
        encoder(str(tmp_path), dtype="fp16", **SHORT)


@pytest.mark.parametrize(("dtype", "labels"), [("fp32", 2), ("bf16", 1), ("fp16", 3)])
def test_a_training_step_learns(tiny, dtype, labels, monkeypatch):
    model, losses = tiny(num_labels=labels), []
    for rate in (0.0, 1e-3):
        monkeypatch.setattr("tasks.encoder.steps.LEARNING_RATE", rate)
        row = encoder(model, dtype=dtype, step="train", **SHORT)
        losses.append(row["final_loss"])
        assert row["logits_relative_error"] < 0.1 and (row["logits_relative_error"] > 1e-5) == (
            dtype != "fp32"
        )
    assert losses[1] < 0.9 * losses[0]


def test_training_with_dropout_reports_no_error(tiny):
    assert encoder(tiny("bert"), step="train", **SHORT)["logits_max_error"] is None


def test_what_cannot_run_here_says_so(tiny, monkeypatch):
    monkeypatch.setattr(recorder, "device", "cpu")
    for model, axes, words in [
        (tiny(), {"mode": "cuda_graph"}, "needs a GPU"),
        (tiny(), {"dtype": "tf32"}, "Ampere"),
        (tiny(), {"attention": "flash_attention_2"}, "flash_attention_2 is not available"),
        (tiny("deberta-v2"), {"attention": "sdpa"}, "sdpa is not available"),
    ]:
        with pytest.raises(Unsupported, match=words):
            encoder(model, **SHORT, **axes)


def test_models_that_cannot_be_used(tiny, tmp_path, texts_of):
    models.locate(tiny()).config.save_pretrained(tmp_path / "bare")
    for model, texts, words in [
        (str(tmp_path / "bare"), None, "cannot load the model .*no file named model.safetensors"),
        (f"random:{tmp_path / 'bare'}", texts_of(1), "has no tokenizer files"),
        (tiny("vit"), None, "vit model, which cannot classify"),
    ]:
        with pytest.raises(ValueError, match=words):
            prepare(model, 8, texts, None)
