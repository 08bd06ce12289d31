"""Timing whole passes over the batches, one batch at a time."""

from time import perf_counter
from typing import Any

import numpy as np

from orchestrator import measure
from tasks.encoder.batches import Workload
from tasks.encoder.steps import Step

_FEWEST_BATCHES = 10
_PERCENTILES = (50, 95, 99)


def time_passes(step: Step, workload: Workload, seconds: float) -> dict[str, Any]:
    measure.time(lambda: step(workload.batches[0]), name="warm_up", samples=1, max_seconds=seconds / 2)
    latencies: list[float] = []
    with measure.energy() as used:
        deadline = perf_counter() + seconds
        while len(latencies) < _FEWEST_BATCHES or perf_counter() < deadline:
            for batch in workload.batches:
                with measure.phase("latency") as call:
                    step(batch)
                latencies.append(call.ms)
    passes = len(latencies) // len(workload.batches)
    passes_per_s = 1e3 * passes / sum(latencies)
    # The nearest rank is a latency that really occurred. Interpolating would make a thin tail look better.
    percentiles = np.percentile(latencies, _PERCENTILES, method="inverted_cdf")
    return {
        "samples_per_s": workload.samples * passes_per_s,
        "tokens_per_s": workload.real_tokens * passes_per_s,
        "padded_tokens_per_s": workload.padded_tokens * passes_per_s,
        **{f"p{rank}_ms": float(ms) for rank, ms in zip(_PERCENTILES, percentiles, strict=True)},
        "timed_batches": len(latencies),
        "joules_per_sample": None if used.joules is None else used.joules / (passes * workload.samples),
    }
