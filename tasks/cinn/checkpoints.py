"""Loading a checkpoint in full. PaddleNLP leaves the weights that it cannot find random, and only warns."""

import copy
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import load_file

# The layers that a checkpoint from pretraining may lack.
HEAD = re.compile(r"(^|\.)(classifier|score|pooler)\.")
TORCH_BASE_MODELS = {"bert": "BertModel", "gpt": "GPT2Model"}


def load(classifier: Any, location: str, config: Any) -> tuple[Any, bool]:
    """The model, and whether its head is new."""
    if files := _torch_files(location):
        model = classifier(config)
        absent, _ = model.set_state_dict(_converted(classifier, files, config))
    else:
        model, absent = _from_paddle(classifier, location, config)
    if lost := sorted(name for name in absent if not HEAD.search(name)):
        raise ValueError(f"{location} lacks {len(lost)} weights, or has them in other shapes: {lost[0]}, …")
    return model, bool(absent)


def gpt2_shape(config: dict[str, Any]) -> dict[str, Any]:
    """A Hugging Face GPT-2 config, in PaddleNLP's words."""
    return {
        "vocab_size": config["vocab_size"],
        "hidden_size": config["n_embd"],
        "num_hidden_layers": config["n_layer"],
        "num_attention_heads": config["n_head"],
        "intermediate_size": config.get("n_inner") or 4 * config["n_embd"],
        "max_position_embeddings": config["n_positions"],
        "eos_token_id": config.get("eos_token_id"),
    }


def _from_paddle(classifier: Any, location: str, config: Any) -> tuple[Any, list[str]]:
    folder = Path(location)
    if folder.is_absolute() and not [*folder.glob("*.pdparams"), *folder.glob("*.safetensors")]:
        raise ValueError(f"{location} has no weights in .pdparams or .safetensors files")
    absent: list[str] = []

    class Checked(classifier):
        @classmethod
        def _load_pretrained_model(cls, *arguments: Any, **named: Any) -> Any:
            _, missing, _, mismatched = result = super()._load_pretrained_model(*arguments, **named)
            absent.extend([*missing, *(name for name, *_ in mismatched)])
            return result

    return Checked.from_pretrained(location, config=config, ignore_mismatched_sizes=True), absent


def _torch_files(location: str) -> list[Path]:
    def is_torchs(file: Path) -> bool:
        with safe_open(file, "np") as opened:
            return (opened.metadata() or {}).get("format") == "pt"

    folder = Path(location)
    return sorted(filter(is_torchs, folder.glob("model*.safetensors"))) if folder.is_absolute() else []


def _converted(classifier: Any, files: list[Path], config: Any) -> dict[str, Any]:
    """PaddleNLP's conversion, after undoing the two spellings that make it drop weights."""
    if config.model_type not in TORCH_BASE_MODELS:
        raise ValueError(f"PaddleNLP cannot convert {config.model_type} weights from torch's format")
    tensors = {}
    for file in files:
        for name, tensor in load_file(file).items():
            name = name.removeprefix("bert.").removeprefix("transformer.")
            tensors[name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")] = tensor
    base = copy.copy(config)
    base.architectures = [TORCH_BASE_MODELS[config.model_type]]
    return {
        f"{classifier.base_model_prefix}.{rule.target_name}": rule.run(tensors, rule.source_name).astype("f4")
        for rule in classifier._get_name_mappings(base)
        if rule.source_name in tensors
    }
