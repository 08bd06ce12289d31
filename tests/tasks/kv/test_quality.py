"""Quality, on models with real weights."""

import math

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tasks.kv.generation import continuation
from tasks.kv.prompts import synthetic
from tasks.kv.quality import DEPTHS, divergence

TEXT_MODEL, VISION_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_divergence_is_taken_from_the_reference():
    reference, other = torch.tensor([0.5, 0.5]).log(), torch.tensor([0.9, 0.1]).log()
    assert divergence(reference, other) == pytest.approx(0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(5))


@pytest.mark.parametrize("engine", ["transformers", "tuned"])
def test_keeping_every_token_loses_nothing(trial, engine):
    row = trial(method="knorm", compression_factor=1, engine=engine, quality_prompts=2)
    assert (row["kl_divergence"], row["top1_agreement"]) == (pytest.approx(0, abs=1e-6), 1)


def test_a_window_finds_only_the_pass_key_inside_it(trial):
    axes = {"model": TEXT_MODEL, "input_len": 96, "batch_size": 1, "quality_prompts": 1, "engine": "tuned"}
    plain, window = trial(**axes), trial(method="streaming_llm", compression_factor=3, **axes)
    assert plain["passkey_accuracy"] == 1
    assert [window[f"passkey_depth_{depth}"] for depth in DEPTHS] == [0, 0, 1]
    assert window["kl_divergence"] > 0.001


def test_smolvlm_sees_what_its_own_processor_gives_it(parts, device):
    engine, prompts, _ = parts("tuned", model=VISION_MODEL, input_len=20, num_images=1)
    tokens, logits = continuation(engine, prompts, None, 2)
    processor = AutoProcessor.from_pretrained(VISION_MODEL, use_fast=False, do_image_splitting=False)
    text = processor.tokenizer.bos_token + "<image>" + synthetic.prose(0, 20)
    inputs = processor(text=text, images=[synthetic.picture(0, 512)], return_tensors="pt").to(device)
    assert prompts.image_tokens == 64
    assert torch.equal(inputs.input_ids[:, : 20 + 64], prompts.ids)
    model = AutoModelForImageTextToText.from_pretrained(VISION_MODEL, dtype=torch.float32).to(device)
    with torch.no_grad():
        expected = model(torch.cat([prompts.ids, tokens], 1), pixel_values=inputs.pixel_values).logits[:, -2:]
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-3)
