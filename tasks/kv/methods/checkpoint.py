"""The weights of the `mlp` method: fresh ones, or a checkpoint's, checked against the model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from tasks.kv.methods.merge import make_networks
from tasks.kv.models.source import Source


def fresh_networks(source: Source, kinds: Sequence[str], group_size: int) -> nn.ModuleDict:
    text = source.text_config
    return make_networks(kinds, text.num_hidden_layers, text.num_key_value_heads, source.head_dim, group_size)


def load_networks(path: Path, source: Source, kinds: Sequence[str], group_size: int) -> nn.ModuleDict:
    state = _read(path)
    keys, bias = state.get("text.0.read_keys.weight"), state.get("text.0.head_bias")
    if keys is None or bias is None:
        raise ValueError(f"{path} is not an mlp checkpoint; `python -m tasks.kv.train` makes one")
    text = source.text_config
    layers = sum(name.startswith("text.") and name.endswith(".head_bias") for name in state)
    for what, found, wanted in (
        ("number of layers", layers, text.num_hidden_layers),
        ("number of key-value heads", bias.shape[0], text.num_key_value_heads),
        ("head size", bias.shape[-1], source.head_dim),
        ("compression factor", keys.shape[-1] // bias.shape[-1], group_size),
    ):
        if found != wanted:
            raise ValueError(f"{path} does not fit {source.name}: its {what} is {found}, not {wanted}")
    if "image" in kinds and "image.0.head_bias" not in state:
        raise ValueError(f"{path} has no weights for image tokens: train it with --num-images")
    networks = fresh_networks(source, kinds, group_size)
    try:
        networks.load_state_dict({name: state[name] for name in state if name.partition(".")[0] in kinds})
    except RuntimeError as error:
        raise ValueError(
            f"{path} does not fit {source.name}: {' '.join(str(error).split())[:300]}"
        ) from error
    return networks


def fingerprint(path: Path) -> str:
    """Names the weights themselves, since a path can be overwritten by the next training run."""
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _read(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise ValueError(f"checkpoint {path} does not exist")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each format has errors of its own
        raise ValueError(
            f"cannot read {path} as safetensors or as a .pth file of tensors only ({type(error).__name__})"
        ) from error
    if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise ValueError(f"{path} must hold a plain state dict: names and tensors only")
    return state
