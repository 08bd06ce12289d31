"""Loading a sequence-classification model, its tokenizer and its limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from orchestrator import Unsupported
from tasks.encoder.shapes import RANDOM, SHAPES

SEED = 0  # random weights and inputs are the same in every trial, so that errors can be compared


@dataclass(frozen=True)
class Loaded:
    model: Any
    weights: str  # "pretrained", "pretrained, new head" or "random"


def model_config(name: str) -> Any:
    config = (
        AutoConfig.for_model(**SHAPES[name]) if name in SHAPES else _fetch(AutoConfig.from_pretrained, name)
    )
    if type(config) not in AutoModelForSequenceClassification._model_mapping:
        raise ValueError(f"{name} is a {config.model_type} model, which cannot classify sequences")
    if getattr(config, "quantization_config", None):
        raise ValueError(f"{name} is quantised, but the study casts floating-point weights")
    config.use_cache = False
    if getattr(config, "pad_token_id", None) is None:  # decoders find each sample's last token by it
        config.pad_token_id = end_token(config) or 0
    return config


def end_token(config: Any) -> int | None:
    token = getattr(config, "eos_token_id", None)
    return token[0] if isinstance(token, list) else token


def longest_input(config: Any) -> int | None:
    with torch.device("meta"):
        model = AutoModelForSequenceClassification.from_config(config)
    for name, table in model.named_modules():
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            return (
                len(table.weight) - table.padding_idx - 1
            )  # RoBERTa counts positions from after its padding
    limit = getattr(config, "max_position_embeddings", None)
    return limit if limit and limit > 0 else None


def tokenizer(name: str) -> Any:
    def complete(*args: Any, **options: Any) -> Any:
        found = AutoTokenizer.from_pretrained(*args, **options)
        if len(found) <= len(found.all_special_ids) + 1:  # transformers makes one up if the files are missing
            raise ValueError("it has no tokenizer files")
        return found

    return _fetch(complete, name)


def load(name: str, attention: str, device: str) -> Loaded:
    """The model in fp32, with attention that can run in fp32."""
    config = model_config(name)
    options: dict[str, Any] = {"dtype": torch.float32}
    if attention == "eager":
        options["attn_implementation"] = attention
    torch.manual_seed(SEED)
    if name.startswith(RANDOM):
        with torch.device(device):
            return Loaded(AutoModelForSequenceClassification.from_config(config, **options).eval(), "random")
    model, report = _fetch(
        AutoModelForSequenceClassification.from_pretrained,
        name,
        config=config,
        output_loading_info=True,
        **options,
    )
    body = f"{model.base_model_prefix}."
    if lost := sorted(key for key in report["missing_keys"] if key.startswith(body) and "pooler" not in key):
        raise ValueError(f"the checkpoint of {name} lacks {len(lost)} weights, such as {lost[0]}")
    return Loaded(model.to(device), "pretrained, new head" if report["missing_keys"] else "pretrained")


def set_attention(model: Any, attention: str) -> None:
    if attention in ("auto", model.config._attn_implementation):
        return
    reason = "transformers kept " + model.config._attn_implementation
    try:
        model.set_attn_implementation(attention)
    except (ImportError, ValueError) as error:
        reason = _brief(error)
    if model.config._attn_implementation != attention:
        raise Unsupported(f"attention={attention} is not available for this model here: {reason}")


def cast(model: Any, dtype: torch.dtype) -> None:
    """As loading in that type would. `model.to` would round buffers too, such as the rotary frequencies."""
    wide = (getattr(model, "_keep_in_fp32_modules", None) or ()) if dtype is torch.float16 else ()
    for name, parameter in model.named_parameters():
        if set(wide).isdisjoint(name.split(".")):
            parameter.data = parameter.data.to(dtype)


def has_dropout(model: Any) -> bool:
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    rates += [rate for name, rate in model.config.to_dict().items() if "drop" in name and type(rate) is float]
    return any(rates)


def _fetch(loader: Callable[..., Any], model: str, **options: Any) -> Any:
    """From the cache if it is there, so that trials make no request and stay on one revision."""
    name = model.removeprefix(RANDOM)
    for cached in (True, False):
        try:
            return loader(name, local_files_only=cached, trust_remote_code=False, **options)
        except MemoryError:
            raise
        except Exception as error:  # the hub client's own, its HTTP library's, or a file reader's
            failure = error
    raise ValueError(
        f"cannot load the model {name!r}: {_brief(failure)} (these need no files: {', '.join(SHAPES)})"
    ) from failure


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
