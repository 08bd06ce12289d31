"""Quality, on models with real weights."""

import math
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from tasks.kv.generation import continuation
from tasks.kv.models.source import locate
from tasks.kv.prompts import synthetic
from tasks.kv.prompts.maker import PromptMaker
from tasks.kv.quality import DEPTHS, divergence, measure_quality

TEXT_MODEL, VISION_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_divergence_is_taken_from_the_reference():
    reference, other = torch.tensor([0.5, 0.5]).log(), torch.tensor([0.9, 0.1]).log()
    assert divergence(reference, other) == pytest.approx(0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(5))


@pytest.mark.parametrize("engine", ["transformers", "tuned"])
def test_keeping_every_token_loses_nothing(trial, engine):
    row = trial(method="knorm", compression_factor=1, engine=engine, quality_prompts=2)
    assert (row["kl_divergence"], row["top1_agreement"]) == (pytest.approx(0, abs=1e-6), 1)


@pytest.mark.slow  # only a real model can retrieve a key
def test_a_window_finds_only_the_pass_key_inside_it(parts, configure, device):
    axes = {"model": TEXT_MODEL, "input_len": 96, "output_len": 4, "quality_prompts": 1}
    axes |= {"method": "streaming_llm", "compression_factor": 3}
    engine, _, compressor = parts("tuned", **axes)
    maker = PromptMaker(locate(TEXT_MODEL), 96, 0, None, device)
    plain = measure_quality(engine, maker, None, configure(**axes))
    window = measure_quality(engine, maker, compressor, configure(**axes))
    assert plain["passkey_accuracy"] == 1
    assert [window[f"passkey_depth_{depth}"] for depth in DEPTHS] == [0, 0, 1]
    assert window["kl_divergence"] > 0.001


def shrunk_smolvlm(folder):
    """SmolVLM's own processor and tokenizer, around two narrow layers with random weights."""
    config = AutoConfig.from_pretrained(VISION_MODEL)
    narrow = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config.vision_config.update(narrow)
    config.text_config.update(narrow | {"num_key_value_heads": 1, "head_dim": 16})
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float("norm" in name and name.endswith("weight")), 0.15)
    model.save_pretrained(folder)
    for file in locate(f"random:{VISION_MODEL}").folder.glob("*.json"):
        if not (folder / file.name).exists():
            shutil.copy(file, folder)
    return str(folder)


@pytest.mark.parametrize("size", ["shrunk", pytest.param("real", marks=pytest.mark.slow)])
def test_smolvlm_sees_what_its_own_processor_gives_it(parts, device, tmp_path, size):
    name = VISION_MODEL if size == "real" else shrunk_smolvlm(tmp_path)
    engine, prompts, _ = parts("tuned", model=name, input_len=20, num_images=1)
    tokens, logits = continuation(engine, prompts, None, 2)
    processor = AutoProcessor.from_pretrained(VISION_MODEL, use_fast=False, do_image_splitting=False)
    text = processor.tokenizer.bos_token + "<image>" + synthetic.prose(0, 20)
    inputs = processor(text=text, images=[synthetic.picture(0, 512)], return_tensors="pt").to(device)
    assert prompts.image_tokens == 64
    assert torch.equal(inputs.input_ids[:, : 20 + 64], prompts.ids)
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).to(device)
    with torch.no_grad():
        expected = model(torch.cat([prompts.ids, tokens], 1), pixel_values=inputs.pixel_values).logits[:, -2:]
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-3)
