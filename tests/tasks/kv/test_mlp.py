"""The learned compressor: merging, checkpoints and training."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks.kv.methods.checkpoint import fresh_networks, load_networks
from tasks.kv.methods.merge import MergePress, make_networks, merged_len, plan
from tasks.kv.models.source import locate
from tasks.kv.prompts import synthetic
from tasks.kv.prompts.batch import Span
from tasks.kv.train import main as train

SPANS = (Span(0, 1, False), Span(1, 9, True), Span(9, 18, False))


def merge(networks):
    keys, values, angles = torch.randn(3, 1, 2, 18, 8, generator=torch.Generator().manual_seed(0))
    context = {"position_embeddings": (angles[:, 0].cos(), angles[:, 0].sin()), "spans": SPANS}
    merged = MergePress(4, networks).compress(SimpleNamespace(layer_idx=0), None, keys, values, None, context)
    return torch.stack([keys, values]), torch.stack(merged)


@settings(derandomize=True, database=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 9))
def test_groups_cover_the_prompt_and_never_mix_text_with_images(lengths, size):
    spans = [Span(sum(lengths[:i]), sum(lengths[: i + 1]), i % 2 == 1) for i in range(len(lengths))]
    pieces = list(plan(spans, size))

    def tokens(parts):
        return [(token, part.image) for part in parts for token in range(part.start, part.stop)]

    assert tokens(piece for piece, _ in pieces) == tokens(spans)
    assert all((piece.stop - piece.start) % size == 0 for piece, merged in pieces if merged)
    assert merged_len(spans, size) <= sum(lengths) / size + 1 + len(spans) * (size - 1)


def test_mean_pooling_keeps_the_first_token_and_the_remainder():
    whole, merged = merge(None)
    groups = [whole[..., a:b, :].mean(-2) for a, b in ((0, 1), (1, 5), (5, 9), (9, 13), (13, 17), (17, 18))]
    torch.testing.assert_close(merged, torch.stack(groups, -2))


def test_image_and_text_tokens_have_weights_of_their_own():
    networks = make_networks(["text", "image"], 1, 2, 8, 4)
    for parameter in networks["text"][0].out.parameters():
        torch.nn.init.zeros_(parameter)  # which makes it a mean
    differs = (merge(networks)[1] - merge(None)[1]).abs().amax((0, 1, 2, 4)) > 1e-5
    assert differs.tolist() == [False, True, True, False, False, False]


@pytest.fixture
def state(tiny):
    return fresh_networks(locate(tiny()), ["text"], 5).state_dict()


def test_both_formats_load_and_the_row_names_the_weights(trial, state, tmp_path):
    safetensors.torch.save_file(state, tmp_path / "a.safetensors")
    torch.save(state, tmp_path / "a.pth")
    rows = [trial(method="mlp", checkpoint=str(path), quality_prompts=1) for path in tmp_path.iterdir()]
    assert all(row["compressor_weights"].startswith("sha256:") for row in rows)
    assert rows[0]["kl_divergence"] == rows[1]["kl_divergence"] > 0


@pytest.mark.parametrize(
    ("family", "kinds", "factor", "message"),
    [
        ("llama", ["text"], 4, "compression factor is 5, not 4"),
        ("mistral", ["text"], 5, "key-value heads is 2, not 1"),
        ("qwen3", ["text"], 5, "head size is 16, not 32"),
        ("llama", ["text", "image"], 5, "no weights for image tokens"),
    ],
)
def test_a_checkpoint_for_another_shape_is_refused(tiny, state, tmp_path, family, kinds, factor, message):
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(ValueError, match=message):
        load_networks(tmp_path / "a.pth", locate(tiny(family)), kinds, factor)


def test_a_pickle_with_more_than_weights_is_refused(tiny, state, tmp_path):
    torch.save({**state, "options": SimpleNamespace()}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match="tensors only"):
        load_networks(tmp_path / "a.pth", locate(tiny()), ["text"], 5)


@pytest.mark.parametrize(("family", "images"), [("llama", 0), ("llava", 1)])
def test_training_beats_mean_pooling_in_the_study_too(tiny, trial, tmp_path, capsys, family, images):
    Path(text := tmp_path / "text.txt").write_text(synthetic.prose(99, 8000))
    out = str(tmp_path / "mlp.safetensors")
    options = f"--steps 60 --batch-size 4 --input-len 41 --output-len 8 --num-images {images}".split()
    assert train(["--model", tiny(family), "--text", str(text), "--out", out, *options]) == 0
    mlp, mean_pool = map(float, re.findall(r"\d+\.\d{4}", capsys.readouterr().out))
    assert mlp < 0.95 * mean_pool
    axes = {"model": tiny(family), "num_images": images, "input_len": 41, "quality_prompts": 8}
    trained, pooled = trial(method="mlp", checkpoint=out, **axes), trial(method="mean_pool", **axes)
    assert trained["kl_divergence"] < pooled["kl_divergence"]
