"""One Paddle trial: build the model and the batch, compile and check the graph, then train."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from orchestrator import Unsupported, measure
from tasks.cinn import build, compiler, models, precision, training
from tasks.cinn.config import WARMUP_STEPS, Config
from tasks.cinn.losses import output_losses
from tasks.cinn.sources import Source


def run(config: Config) -> dict[str, Any]:
    measure.warmed_up()
    device = measure.device()
    build.use_device(device)
    if config.mode == "cinn":
        if not config.prim_all:
            raise Unsupported(
                "under CINN, Paddle turns prim_all on whatever the flag says: use prim_all=true"
            )
        build.require_cinn(device)
    precision.require(config.precision)

    paddle.seed(config.seed)
    built = models.build(config.model, config.dropout)
    model = built.model
    model.train()
    batch = training.fixed_batch(config, model.config)
    start = training.digest(model, batch)

    graph = None
    if config.mode != "eager":
        graph = compiler.compile_model(model, batch.tokens, config.mode, config.precision)
    build.reset_peak_memory(device)
    steps = training.fit(model, batch, config)
    if graph:
        compiler.require_same_graph(model)
    _export(config, steps)
    output_losses(config, start, [step.loss for step in steps])

    return _speed(steps, graph.seconds if graph else 0.0) | {
        "first_loss": steps[0].loss,
        "last_loss": steps[-1].loss,
        "parameters": sum(int(np.prod(weight.shape)) for weight in model.parameters()),
        "memory_peak_gb": build.peak_memory_gb(device),
        "cinn_kernels": graph.kernels if graph else 0,
        "cinn_backward_kernels": graph.backward.count(compiler.CINN_KERNEL) if graph else 0,
        "graph_operators": graph and len(graph.forward + graph.backward),
        "model_weights": built.weights,
        "start_digest": start,
        "paddle_build": build.describe(),
        "paddle_flags": build.flags(),
    }


def _speed(steps: list[training.Step], compile_s: float) -> dict[str, float]:
    times = np.array([step.ms for step in steps])
    steady = times[WARMUP_STEPS:]
    # The nearest rank is a time that really occurred.
    p50, p95 = np.percentile(steady, (50, 95), method="inverted_cdf")
    return {
        "mean_ms": steady.mean(),
        "p50_ms": p50,
        "p95_ms": p95,
        "steps_per_s": 1e3 / steady.mean(),
        "compile_s": compile_s,
        "warmup_s": times[:WARMUP_STEPS].sum() / 1e3,
    }


def _export(config: Config, steps: list[training.Step]) -> None:
    name = re.sub(r"[^\w.-]", "_", Path(Source.parse(config.model).name).name, flags=re.ASCII)[:100]
    with measure.artifact(f"{name}-{config.mode}.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["step", "loss", "step_time_ms"])
        writer.writerows((number, step.loss, step.ms) for number, step in enumerate(steps, 1))
