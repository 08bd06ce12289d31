"""One offload trial: time the pass, then run it once for memory and statistics, and once for the profiler."""

from dataclasses import asdict
from typing import Any

import torch

from orchestrator import measure
from tasks.offload.study import accuracy, methods, workloads
from tasks.offload.study.config import Config
from tasks.offload.study.trace import trace

MIB = 2**20


def run(config: Config) -> dict[str, Any]:
    measure.warmed_up()
    device = measure.device()
    module, inputs = workloads.build(config, device)
    chunks = config.workload == "linear" and config.method != "pool"
    expected, resident_peak = (None, None) if chunks else _resident(module, inputs, device)
    method = methods.build(config, module, device, resident_peak)

    with torch.inference_mode():
        method.run(inputs)  # the prefetcher learns its order
        time_ms = measure.time(lambda: method.run(inputs), name="pass", max_seconds=0.5, precision=0.02)
        if method.manager:
            method.manager.reset_stats()
        outputs, peak = _with_peak(method.run, inputs, device)
        metrics: dict[str, Any] = {
            "time_ms": time_ms,
            "peak_mib": peak and peak / MIB,
            "predicted_mib": peak and method.predicted_bytes and method.predicted_bytes / MIB,
            "prediction_error": peak and method.predicted_bytes and method.predicted_bytes / peak - 1,
            "overlapped": config.transfers == "async" and device == "cuda",
        }
        if method.manager:
            metrics |= {f"pool_{name}": value for name, value in asdict(method.manager.stats()).items()}
        if chunks:
            metrics |= accuracy.errors(accuracy.linear_pairs(module, inputs, outputs, device), config.dtype)
        elif expected is not None:
            metrics |= accuracy.errors([(outputs, expected)], config.dtype)
        del outputs
        if config.profile:
            metrics |= trace(lambda: method.run(inputs), device == "cuda", measure.artifact("trace.json.gz"))
    return metrics


def _resident(module: Any, inputs: torch.Tensor, device: str) -> tuple[torch.Tensor | None, int | None]:
    """The output and the peak without offloading, if the module fits on the GPU."""
    try:
        module.to(device)
        with torch.inference_mode():
            outputs, peak = _with_peak(module, inputs, device)
        return outputs.cpu(), peak
    except torch.OutOfMemoryError:
        module.cpu()
        return None, None


def _with_peak(run: Any, inputs: torch.Tensor, device: str) -> tuple[torch.Tensor, int | None]:
    if device != "cuda":
        return run(inputs), None
    torch.cuda.reset_peak_memory_stats()
    return run(inputs), torch.cuda.max_memory_allocated()
