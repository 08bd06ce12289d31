"""Preparing a sequence-classification model: its head, its limits, its attention and its precision."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, AutoModelForSequenceClassification

from orchestrator import Unsupported
from tasks.common.model_files import one_line
from tasks.common.pretrained import ModelSource
from tasks.encoder.shapes import SHAPES

SEED = 0  # random weights and inputs are the same in every trial, so that errors can be compared


@dataclass(frozen=True)
class Loaded:
    model: Any
    weights: str  # "pretrained", "pretrained, new head" or "random"


def locate(model: str, with_tokenizer: bool = False) -> ModelSource:
    """Find the model, refuse it if the study cannot run it, and set its config up for classifying."""
    source = ModelSource.locate(model, SHAPES, with_tokenizer)
    config = source.config
    if type(config) not in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise ValueError(f"{model} is a {config.model_type} model, which cannot classify sequences")
    source.refuse_quantised()
    if with_tokenizer and source.tokenizer is None:
        raise ValueError(f"{model} has no tokenizer files, so it cannot read texts")
    config.use_cache = False
    if getattr(config, "pad_token_id", None) is None:  # decoders find each sample's last token by it
        config.pad_token_id = end_token(config) or 0
    return source


def end_token(config: Any) -> int | None:
    token = getattr(config, "eos_token_id", None)
    return token[0] if isinstance(token, list) else token


def longest_input(config: Any) -> int | None:
    """Return the most tokens that the model takes, or None if it has no limit."""
    with torch.device("meta"):
        model = AutoModelForSequenceClassification.from_config(copy.deepcopy(config))
    for name, table in model.named_modules():
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            # RoBERTa counts positions from after its padding.
            return len(table.weight) - table.padding_idx - 1
    limit = getattr(config, "max_position_embeddings", None)
    return limit if limit and limit > 0 else None


def load(source: ModelSource, attention: str, device: str) -> Loaded:
    """Load the model in fp32, with attention that can run in fp32."""
    options: dict[str, Any] = {"dtype": torch.float32}
    if attention == "eager":
        options["attn_implementation"] = attention
    torch.manual_seed(SEED)
    model, new_weights = source.load(AutoModelForSequenceClassification, device, _is_in_head, **options)
    if source.random:
        return Loaded(model, "random")
    return Loaded(model, "pretrained, new head" if new_weights else "pretrained")


def _is_in_head(model: Any, weight_name: str) -> bool:
    return "pooler" in weight_name or not weight_name.startswith(f"{model.base_model_prefix}.")


def set_attention(model: Any, attention: str) -> None:
    if attention in ("auto", model.config._attn_implementation):
        return
    reason = "transformers kept " + model.config._attn_implementation
    try:
        model.set_attn_implementation(attention)
    except (ImportError, ValueError) as error:
        reason = one_line(error)
    if model.config._attn_implementation != attention:
        raise Unsupported(f"attention={attention} is not available for this model here: {reason}")


def cast(model: Any, dtype: torch.dtype) -> None:
    """Cast only the parameters. `model.to` would also round buffers, such as the rotary frequencies."""
    wide = (getattr(model, "_keep_in_fp32_modules", None) or ()) if dtype is torch.float16 else ()
    for name, parameter in model.named_parameters():
        if set(wide).isdisjoint(name.split(".")):
            parameter.data = parameter.data.to(dtype)


def has_dropout(model: Any) -> bool:
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    rates += [rate for name, rate in model.config.to_dict().items() if "drop" in name and type(rate) is float]
    return any(rates)
