"""The modules that the study runs, and their inputs."""

from functools import cache
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from tasks.offload.model import select
from tasks.offload.study.config import LAYERS, SHAPES, Config

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_MLP_BLOCKS = 4


class LastLogits(nn.Module):
    """A prefill: the logits of all positions would take more memory than the weights."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False, logits_to_keep=1).logits


def build(config: Config, device: str) -> tuple[nn.Module, torch.Tensor]:
    """The module and its input. A downloaded model is left on the CPU, as it may not fit on the GPU."""
    torch.manual_seed(0)
    dtype, shape = DTYPES[config.dtype], (config.batch_size, config.seq_len)
    with torch.device(device):
        if config.workload in LAYERS:
            layers = _layers(config.workload, config.in_features, config.out_features, dtype)
            # Streamed input may be larger than the GPU. It is drawn there anyway, which is far faster.
            place = "cpu" if config.method == "stream" else device
            pinned = place != device
            inputs = torch.empty(*shape, config.in_features, dtype=dtype, device=place, pin_memory=pinned)
            for part in inputs.view(-1, config.in_features).split(8192):
                part.copy_(torch.randn(part.shape, dtype=dtype))
            return layers.requires_grad_(False), inputs
    model_config = _checked_config(config.workload, config.seq_len)
    if config.workload in SHAPES:
        with torch.device(device):
            model = AutoModelForCausalLM.from_config(model_config, dtype=dtype)
    else:
        model = _pretrained(AutoModelForCausalLM, config.workload, dtype=dtype)
    tokens = torch.randint(model_config.get_text_config().vocab_size, shape, device=device)
    return LastLogits(model).eval().requires_grad_(False), tokens


def check(workload: str, seq_len: int, only: str | None) -> None:
    """Download the model, and refuse a length or an `only` that does not suit it."""
    model_config = None if workload in LAYERS else _checked_config(workload, seq_len)
    with torch.device("meta"):
        if model_config:
            select(LastLogits(AutoModelForCausalLM.from_config(model_config)), only)
        else:
            select(_layers(workload, 1, 1, torch.float32), only)
    if model_config and workload not in SHAPES:
        _download(workload)


@cache
def _download(name: str) -> None:
    _pretrained(AutoModelForCausalLM, name)


def _layers(workload: str, narrow: int, wide: int, dtype: torch.dtype) -> nn.Module:
    if workload == "linear":
        return nn.Linear(narrow, wide, dtype=dtype)
    layers = nn.Sequential()
    for _ in range(_MLP_BLOCKS):
        layers.extend([nn.Linear(narrow, wide, dtype=dtype), nn.GELU(), nn.Linear(wide, narrow, dtype=dtype)])
    return layers


def _checked_config(workload: str, seq_len: int) -> Any:
    found = (
        AutoConfig.for_model(**SHAPES[workload]) if workload in SHAPES else _pretrained(AutoConfig, workload)
    )
    if type(found) not in AutoModelForCausalLM._model_mapping:
        raise ValueError(
            f"the workload {workload} is a {found.model_type} model, not a causal language model"
        )
    if seq_len > (positions := getattr(found.get_text_config(), "max_position_embeddings", seq_len)):
        raise ValueError(f"{workload} has {positions} positions, fewer than seq_len {seq_len}")
    return found


def _pretrained(kind: Any, name: str, **options: Any) -> Any:
    try:
        try:  # a model that is in the cache costs no request
            return kind.from_pretrained(name, local_files_only=True, trust_remote_code=False, **options)
        except OSError:
            return kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the workload {name!r} is none of {', '.join([*LAYERS, *SHAPES])}, and no model that can be "
            f"loaded: {str(error).strip().splitlines()[0]}"
        ) from error
