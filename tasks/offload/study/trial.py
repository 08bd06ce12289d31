"""One offload trial: time the pass, then run it once for memory and statistics, and once for the profiler."""

from dataclasses import asdict
from typing import Any

import torch

from orchestrator import measure
from tasks.common.agreement import ErrorWhenRead, error_check, output_error
from tasks.offload.study import accuracy, methods, workloads
from tasks.offload.study.config import Config
from tasks.offload.study.trace import trace
from tasks.offload.study.workloads import TwoInputs

MIB = 2**20


def run(config: Config) -> dict[str, Any]:
    measure.warmed_up()
    device = measure.device()
    module, inputs = workloads.build(config, device)
    chunks = config.workload == "linear" and config.method != "pool"
    sides, allowed = TwoInputs(inputs), accuracy.ALLOWED[config.dtype]
    in_graph = bool(config.graph) and device == "cuda"
    expected, resident_peak = ([], None) if chunks else _resident(module, sides, device, in_graph)
    method = methods.build(config, module, device, resident_peak)
    if in_graph:
        method = method.graphed(inputs)

    def errors(outputs: torch.Tensor) -> dict[str, float]:
        if chunks:
            return accuracy.errors(accuracy.linear_pairs(module, inputs, outputs, device))
        return accuracy.errors([(outputs, expected[sides.side])])

    def timed(_draw: int) -> ErrorWhenRead | None:
        outputs = method.run(inputs)
        return ErrorWhenRead(lambda: errors(outputs)["scaled_error"]) if chunks or expected else None

    with torch.inference_mode():
        method.run(inputs)  # the prefetcher learns its order
        limits: dict[str, Any] = {"max_seconds": 0.5, "precision": 0.02, "check": error_check(allowed)}
        time_ms = measure.time(timed, inputs=sides.draw, name="pass", flush_l2=False, **limits)
        sides.turn_to(0)
        if method.manager:
            method.manager.reset_stats()
        outputs, peak = method.with_peak(inputs, device)
        metrics: dict[str, Any] = {
            "time_ms": time_ms,
            "peak_mib": peak and peak / MIB,
            "predicted_mib": peak and method.predicted_bytes and method.predicted_bytes / MIB,
            "prediction_error": peak and method.predicted_bytes and method.predicted_bytes / peak - 1,
            "overlapped": config.transfers == "async" and device == "cuda",
            "cuda_graph": method.graph is not None,
        }
        if method.manager:
            metrics |= {f"pool_{name}": value for name, value in asdict(method.manager.stats()).items()}
            if method.graph:  # it does not time its copies
                metrics["pool_load_ms"] = None
        if chunks or expected:
            metrics |= errors(outputs)
            output_error("the output's scaled error", metrics.pop("scaled_error"), allowed)
        del outputs
        if config.profile:
            metrics |= trace(lambda: method.run(inputs), device == "cuda", measure.artifact("trace.json.gz"))
    return metrics


def _resident(
    module: Any, sides: TwoInputs, device: str, in_graph: bool
) -> tuple[list[torch.Tensor], int | None]:
    """The output for each side and the peak without offloading, if the module fits on the GPU."""
    try:
        method = methods.Method(module.to(device), None)
        if in_graph:
            method = method.graphed(sides.turn_to(1))
        with torch.inference_mode():
            other = method.run(sides.turn_to(1)).cpu()
            outputs, peak = method.with_peak(sides.turn_to(0), device)
        return [outputs.cpu(), other], peak
    except torch.OutOfMemoryError:
        module.cpu()
        return [], None
