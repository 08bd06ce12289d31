"""Timing whole passes over the batches, one batch at a time."""

from time import perf_counter
from typing import Any

import numpy as np
from torch import Tensor

from orchestrator import measure
from orchestrator.measure.recorder import recorder
from orchestrator.measure.timing import settle
from tasks.encoder.batches import Batch, Workload
from tasks.encoder.steps import Step

_FEWEST_BATCHES = 10
_PERCENTILES = (50, 95, 99)


def time_passes(step: Step, workload: Workload, seconds: float) -> tuple[dict[str, Any], list[Tensor]]:
    """Return the metrics, and the logits that the last timed pass gave for its first and its last batch."""

    def timed(batch: Batch, name: str) -> tuple[float, Tensor]:
        with measure.phase(name) as call:
            logits = step(batch)
        return call.ms, logits

    if not settle(lambda: timed(workload.batches[0], "warm_up")[0], seconds / 2, perf_counter):
        recorder.warn("timings had not settled when the warm-up ended, so raise seconds")
    latencies: list[float] = []
    with measure.energy() as used:
        deadline = perf_counter() + seconds
        while len(latencies) < _FEWEST_BATCHES or perf_counter() < deadline:
            for index, batch in enumerate(workload.batches):
                ms, last = timed(batch, "latency")
                latencies.append(ms)
                if not index:
                    first = last.clone()  # a graph's next replay overwrites it
    passes = len(latencies) // len(workload.batches)
    passes_per_s = 1e3 * passes / sum(latencies)
    # The nearest rank is a latency that really occurred. Interpolating would make a thin tail look better.
    percentiles = np.percentile(latencies, _PERCENTILES, method="inverted_cdf")
    metrics = {
        "samples_per_s": workload.samples * passes_per_s,
        "tokens_per_s": workload.real_tokens * passes_per_s,
        "padded_tokens_per_s": workload.padded_tokens * passes_per_s,
        **{f"p{rank}_ms": float(ms) for rank, ms in zip(_PERCENTILES, percentiles, strict=True)},
        "timed_batches": len(latencies),
        "joules_per_sample": None if used.joules is None else used.joules / (passes * workload.samples),
    }
    return metrics, [first, last]
