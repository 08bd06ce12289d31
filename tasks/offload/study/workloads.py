"""The modules that the study runs, and their inputs."""

import random
from functools import cache

import torch
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

from tasks.common.model_names import check_length
from tasks.common.precision import torch_dtype
from tasks.common.pretrained import ModelSource
from tasks.offload.model import select
from tasks.offload.prefill import LastLogits
from tasks.offload.study.config import LAYERS, SHAPES, Config

_MLP_BLOCKS = 4


class TwoInputs:
    """An input and its opposite, in one buffer, as there may be no room for two.

    With only one, a buffer that a pass failed to write would still hold the last pass's right answer.
    """

    def __init__(self, values: torch.Tensor) -> None:
        self._values, self.side = values, 0

    def turn_to(self, side: int) -> torch.Tensor:
        values = self._values
        if side != self.side:
            values.neg_() if values.is_floating_point() else values.copy_(values.flip(1))
        self.side = side
        return values

    def draw(self) -> tuple[int]:
        """Turn to a random side. Only the draw is compared with the baseline, whose shapes may differ."""
        draw = random.getrandbits(32)
        self.turn_to(draw % 2)
        return (draw,)


def build(config: Config, device: str) -> tuple[nn.Module, torch.Tensor]:
    """The module and its input. A downloaded model is left on the CPU, as it may not fit on the GPU."""
    torch.manual_seed(0)
    dtype, shape = torch_dtype(config.dtype, device), (config.batch_size, config.seq_len)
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
    source = _locate(config.workload, config.seq_len)
    model, _ = source.load(AutoModelForCausalLM, device if config.workload in SHAPES else "cpu", dtype=dtype)
    tokens = torch.randint(source.config.get_text_config().vocab_size, shape, device=device)
    return LastLogits(model).eval().requires_grad_(False), tokens


def check(workload: str, seq_len: int, only: str | None) -> None:
    """Download the model, and refuse a length, an `only` or a checkpoint that does not suit it."""
    if workload in LAYERS:
        with torch.device("meta"):
            select(_layers(workload, 1, 1, torch.float32), only)
        return
    source = _locate(workload, seq_len)
    with torch.device("meta"):
        select(LastLogits(AutoModelForCausalLM.from_config(source.config)), only)
    if not source.random:
        _check_weights(workload)


@cache
def _check_weights(workload: str) -> None:
    ModelSource.locate(workload, SHAPES).load(AutoModelForCausalLM, "cpu")


def _layers(workload: str, narrow: int, wide: int, dtype: torch.dtype) -> nn.Module:
    if workload == "linear":
        return nn.Linear(narrow, wide, dtype=dtype)
    layers = nn.Sequential()
    for _ in range(_MLP_BLOCKS):
        layers.extend([nn.Linear(narrow, wide, dtype=dtype), nn.GELU(), nn.Linear(wide, narrow, dtype=dtype)])
    return layers


def _locate(workload: str, seq_len: int) -> ModelSource:
    """Find the model, and refuse it unless it is a causal language model that takes `seq_len` tokens."""
    source = ModelSource.locate(workload, SHAPES)
    if type(source.config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        kind = source.config.model_type
        raise ValueError(f"the workload {workload} is a {kind} model, not a causal language model")
    check_length(workload, seq_len, getattr(source.config.get_text_config(), "max_position_embeddings", None))
    return source
