"""What the GPU did in one pass, as torch's profiler saw it."""

import gzip
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

_PASS = "offload pass"
COUNTS = ("kernels", "copies_to_gpu", "copies_to_host", "synchronizations")


def trace(run: Callable[[], object], on_gpu: bool, path: Path) -> dict[str, int | None]:
    """Profile `run`, and write the trace to `path`, gzipped. Only a GPU gives counts."""
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
    with profile(activities=activities) as profiler, record_function(_PASS):
        run()
    unpacked = path.with_suffix("")
    profiler.export_chrome_trace(str(unpacked))
    text = unpacked.read_bytes()
    unpacked.unlink()
    path.write_bytes(gzip.compress(text, compresslevel=5))
    return count(json.loads(text)["traceEvents"])


def count(events: Sequence[dict[str, Any]]) -> dict[str, int | None]:
    def named(category: str, part: str = "") -> list[dict[str, Any]]:
        return [event for event in events if event.get("cat") == category and part in event["name"]]

    # The profiler waits for the GPU when it stops, which is not the pass's doing.
    start, end = next((event["ts"], event["ts"] + event["dur"]) for event in named("user_annotation", _PASS))
    waits = [event for event in named("cuda_runtime", "Synchronize") if start <= event["ts"] <= end]
    found = [named("kernel"), named("gpu_memcpy", "HtoD"), named("gpu_memcpy", "DtoH"), waits]
    # No kernel means a CPU, or a GPU that may not be profiled. Zeros would pass for a measurement.
    return {name: len(kind) if found[0] else None for name, kind in zip(COUNTS, found, strict=True)}
