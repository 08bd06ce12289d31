"""Tiny models of every family, saved as a user's folder would be. Tests run on the GPU where there is one."""

import copy
import functools
import inspect

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    CLIPImageProcessor,
    PreTrainedTokenizerFast,
)

from tasks.kv import kv
from tasks.kv.config import ENGINES, Config, normalize
from tasks.kv.methods.compressor import build_compressor
from tasks.kv.models.source import locate
from tasks.kv.plugins import resolve
from tasks.kv.prompts import synthetic
from tasks.kv.prompts.maker import PromptMaker

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TEXT = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
}
VISION = {
    "model_type": "clip_vision_model",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
# Each kind of rotary embedding, first trained on 64 tokens where it has such a length.
SCALED = {"factor": 32.0, "original_max_position_embeddings": 64}
ROPES = {
    "linear": {"factor": 32.0},
    "dynamic": {"factor": 32.0},
    "yarn": SCALED,
    "llama3": SCALED | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": SCALED | {"short_factor": 8 * [1.0], "long_factor": 8 * [4.0]},
}
FAMILIES = {
    "llama": TEXT,
    "mistral": TEXT | {"sliding_window": 512, "num_key_value_heads": 1},
    "qwen2": TEXT | {"tie_word_embeddings": True},
    "qwen3": TEXT | {"head_dim": 32},
    "llama-deep": TEXT | {"num_hidden_layers": 5},
    **{
        f"llama-{kind}": TEXT | {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4} | settings}
        for kind, settings in ROPES.items()
    },
    "llava": {
        "text_config": TEXT | {"model_type": "llama", "num_key_value_heads": 4},
        "vision_config": VISION,
        "image_token_index": 511,
    },
}


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture
def gpu():
    if DEVICE != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model of the given family."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([synthetic.prose(0, 2000)], 500, special_tokens=["<s>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, bos_token="<s>")

    @functools.cache
    def make(family="llama"):
        folder = tmp_path_factory.mktemp(family)
        auto = AutoModelForImageTextToText if family == "llava" else AutoModelForCausalLM
        kind = family.partition("-")[0]
        torch.manual_seed(0)
        model = auto.from_config(AutoConfig.for_model(kind, **copy.deepcopy(FAMILIES[family])))
        # Freshly initialised, attention is uniform and gains and biases are neutral, which hides mistakes.
        for name, parameter in model.named_parameters():
            parameter.data.normal_(float("norm" in name and name.endswith("weight")), 0.15)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        if family == "llava":
            CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def configure():
    defaults = {name: value.default for name, value in inspect.signature(kv).parameters.items()}
    return lambda **axes: Config(**normalize(defaults | axes))


@pytest.fixture(scope="session")
def parts(configure):
    """The engine, prompts and compressor of a config, as a trial builds them. `engine=None` builds none."""
    source_of = functools.cache(locate)

    def make(engine="transformers", dtype="float32", **axes):
        config, dtype = configure(**axes), getattr(torch, dtype)
        source = source_of(config.model)
        maker = PromptMaker(source, config.input_len, config.num_images, config.prompts, DEVICE)
        prompts = maker.batch(config.batch_size)
        torch.manual_seed(0)
        compressor = build_compressor(config, source, prompts, dtype)
        built = engine and resolve(ENGINES.get(engine, engine))(source, dtype, DEVICE)
        return built, prompts, compressor

    return make


@pytest.fixture
def trial(tiny):
    """The task itself, small."""
    small = {"batch_size": 2, "input_len": 60, "output_len": 4, "passes": 1, "quality_prompts": 0}
    return lambda **axes: kv(**({"model": tiny(), "dtype": "float32"} | small | axes))
