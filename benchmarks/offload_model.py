"""Whole-model offloading beside accelerate's cpu_offload, the resident model, and one copy of the weights.

    python benchmarks/offload_model.py

Target, for a prefill of the Qwen2.5-0.5B shape in fp16: at least 1.5× as fast as accelerate, with at most two
layers' weights on the GPU. The exit status is 1 if it is missed.
"""

import sys

import accelerate
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from orchestrator import measure
from tasks.offload import OffloadManager, apply_offload_to_model
from tasks.offload.study.config import SHAPES
from tasks.offload.study.workloads import LastLogits

SHAPE = SHAPES["random:qwen2.5-0.5b"]
LENGTHS = (128, 2048, 8192)
MIB = 2**20


def build() -> LastLogits:
    torch.manual_seed(0)
    with torch.device("cuda"):
        return LastLogits(
            AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPE), dtype=torch.float16)
        ).eval()


def size(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def copy_ms(nbytes: int) -> float:
    source = torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)
    target = torch.empty_like(source, device="cuda")
    return measure.time(lambda: target.copy_(source, non_blocking=True), warmup=1, samples=5)


def times(name: str, model: nn.Module, expected: dict[int, torch.Tensor]) -> list[float]:
    """The first model to be timed sets the expected logits."""
    found = []
    for length in LENGTHS:
        tokens = (torch.arange(length, device="cuda") * 7919 % SHAPE["vocab_size"])[None]
        with torch.inference_mode():
            found.append(measure.time(lambda tokens=tokens: model(tokens), warmup=2, samples=5))  # type: ignore[misc]
            torch.cuda.reset_peak_memory_stats()
            logits = model(tokens).cpu().float()
        error = (logits - expected.setdefault(length, logits)).norm() / expected[length].norm()
        peak = torch.cuda.max_memory_allocated() / MIB
        print(f"{name:<20} {length:>6} {found[-1]:8.1f} {peak:9.0f} {error:8.1e}")
    return found


def main() -> bool:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, accelerate {accelerate.__version__}")
    print("                     tokens       ms  peak MiB    error")
    expected: dict[int, torch.Tensor] = {}
    model = build()
    weights, two_layers = size(model), 2 * size(model.model.model.layers[0])
    times("resident", model, expected)
    for name, asynchronous in (("raysweep, blocking", False), ("raysweep", True)):
        manager = OffloadManager(max_gpu_bytes=two_layers, asynchronous=asynchronous)
        with apply_offload_to_model(model, manager):
            ours = times(name, model, expected)
    peer = times("accelerate", accelerate.cpu_offload(model.cpu(), torch.device("cuda", 0)), expected)

    held = manager.stats().peak_gpu_bytes
    speedups = [theirs / mine for theirs, mine in zip(peer, ours, strict=True)]
    print(f"one copy of all weights ({weights / MIB:.0f} MiB, pinned): {copy_ms(weights):.1f} ms")
    print(f"most weights in the pool: {held / MIB:.1f} MiB (two layers: {two_layers / MIB:.1f})")
    print(
        f"against accelerate: {', '.join(f'{speedup:.2f}×' for speedup in speedups)} (target: at least 1.5×)"
    )
    return min(speedups) >= 1.5 and held <= two_layers


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    sys.exit(0 if main() else 1)
