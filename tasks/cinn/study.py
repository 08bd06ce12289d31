"""The Paddle task. It imports Paddle only when it runs, since the driver loads this file."""

from dataclasses import replace
from typing import Any, Literal

from orchestrator import task
from tasks.cinn import environment
from tasks.cinn.config import Config, flags, normalize
from tasks.common.dtypes import Dtype, short_name


def prepare(model: str, seq_len: int) -> None:
    """Download the model, and refuse a length or a checkpoint that cannot work, before the first trial."""
    from tasks.cinn import models

    models.check(model, seq_len)


@task(
    python=lambda _: environment.python(),
    setup=f"{environment.SETUP} --gpu  # without --gpu for a CPU",
    env=flags,
    preload="tasks.cinn.trial",
    grows=["batch_size", "seq_len"],
    normalize=normalize,
    prepare=prepare,
)
def train(
    model: str = "random:ernie-3.0-nano-zh",
    mode: Literal["eager", "static", "cinn"] = "eager",
    batch_size: int = 1,
    seq_len: int = 128,
    steps: int = 500,
    precision: Literal[Dtype, "tf32"] = "fp32",
    learning_rate: float = 1e-4,
    weight_decay: float = 0.01,
    dropout: float = 0.0,
    seed: int = 42,
    prim_all: bool = True,
    log_every: int = 50,
    loss_tolerance: float = 0.01,
) -> dict[str, Any]:
    """Train a PaddleNLP classifier with AdamW on one fixed batch; keep each step's loss and time.

    model: PaddleNLP's name, `hf:` and a Hugging Face name, or a folder. With `random:` before it, the
        weights are random.
    mode: `static` is the traced graph that CINN starts from, run without CINN.
    precision: bf16 and fp16 mean autocast over fp32 weights.
    dropout: above 0 the modes draw different masks, so their losses are not compared.
    seed: decides the batch, and every weight that no checkpoint gives.
    prim_all: the value of `FLAGS_prim_all`, which splits a graph's operators into primitive ones.
        CINN cannot run without it.
    log_every: show the step and the loss this often; 0 for never.
    loss_tolerance: a mode is `wrong` if a loss is further than this from eager's.
    """
    config = replace(Config(**locals()), precision=short_name(precision))
    from tasks.cinn import trial

    return trial.run(config)
