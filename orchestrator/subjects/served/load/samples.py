"""Recording requests for samples.parquet. The series of one request share a `sample__step`."""

import math
from collections.abc import Mapping

from orchestrator.measure.recorder import recorder
from orchestrator.model.serving import LATENCIES, PROBE, PROBE_PASSED, PROBE_RATE
from orchestrator.subjects.served.load.request import Traffic

WARM_UP, SEARCH = "warmup.", "search."  # before the names of requests that the row's metrics do not rest on


def record(traffic: Traffic, prefix: str = "") -> None:
    """Add one value to each series for each request. What a request lacks is NaN."""
    for request in traffic.requests:
        values: dict[str, float | None] = {"start_s": request.start - traffic.start}
        for latency in LATENCIES:
            name = "itl_max_ms" if latency == "itl" else f"{latency}_ms"
            values[name] = None if request.error else request.milliseconds(latency)
        values["input_tokens"] = request.input_tokens
        values["output_tokens"] = request.output_tokens
        values["cached_tokens"] = request.cached_tokens
        values["failed"] = bool(request.error)
        if traffic.rate:
            values["rate_per_s"] = traffic.rate
        record_row(prefix, values)


def record_probe(rate: float, metrics: Mapping[str, float | None], passed: bool) -> None:
    """Add one value to each series for a rate that a search has tried."""
    record_row(PROBE, {PROBE_RATE: rate, PROBE_PASSED: passed, **metrics})


def record_row(prefix: str, values: Mapping[str, float | None]) -> None:
    for name, value in values.items():
        recorder.add(prefix + name, None, math.nan if value is None else float(value))
