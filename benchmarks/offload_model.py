"""Whole-model offloading beside its two limits: one copy of the weights, and the resident model.

    python benchmarks/offload_model.py [--peers] [--profile]

Targets, for a prefill of the Qwen2.5-0.5B shape in fp16 at each length: at most 1.4× the larger limit, the
resident model's logits, and its peak with two layers in place of all weights. The three take turns, since
two of them are bound by Python. The exit status is 1 if a target is missed. A fourth, `bare`, is the
resident model with the same copies and waits and no bookkeeping: the best that a pool of two layers can do.
Such a pool cannot fetch the 260 MiB head early, so the pass ends by waiting for it.

--peers adds a blocking manager, and accelerate's cpu_offload, than which it must be 1.5× as fast.
--profile shows where the time goes.
"""

import argparse
import cProfile
import pstats
import sys
import time
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from orchestrator import measure
from tasks.offload import OffloadManager, apply_offload_to_model
from tasks.offload.study.config import SHAPES
from tasks.offload.study.workloads import LastLogits

SHAPE = SHAPES["random:qwen2.5-0.5b"]
LENGTHS = (128, 2048, 8192)
ROUNDS = 3
TARGET = 1.4
MIB = 2**20


@dataclass
class Pass:
    ms: float
    python_ms: float
    peak_mib: float
    logits: torch.Tensor


def build() -> LastLogits:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPE), dtype=torch.float16)
    return LastLogits(model).eval()


def size(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def prompt(length: int) -> torch.Tensor:
    return (torch.arange(length, device="cuda") * 7919 % SHAPE["vocab_size"])[None]


def copy_ms(source: torch.Tensor) -> float:
    target = torch.empty_like(source, device="cuda")
    return measure.time(lambda: target.copy_(source, non_blocking=True), warmup=1, samples=5)


def enqueue_ms(model: nn.Module, tokens: torch.Tensor) -> float:
    """How long Python takes to hand a pass to an idle GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(tokens)
    return 1e3 * (time.perf_counter() - start)


@torch.inference_mode()
def run(model: nn.Module, length: int, samples: int = 7, other_bytes: int = 0) -> Pass:
    """`other_bytes` of the GPU's memory belong to another model, and do not count."""
    tokens = prompt(length)
    ms = measure.time(lambda: model(tokens), warmup=2, samples=samples)
    python_ms = median(enqueue_ms(model, tokens) for _ in range(3))
    torch.cuda.reset_peak_memory_stats()
    logits = model(tokens).cpu()
    return Pass(ms, python_ms, (torch.cuda.max_memory_allocated() - other_bytes) / MIB, logits)


def bare_ms(model: Any, pinned: torch.Tensor, length: int) -> float:
    """Time the resident model while each layer waits for one copy and starts the next.

    The head waits for all of its weight but for the one layer's worth that could arrive early.
    """
    layers, head = model.model.model.layers, model.model.lm_head
    layer, rest_of_head = pinned[: size(layers[0])], pinned[: size(head) - size(layers[0])]
    layer_target, head_target = (torch.empty_like(part, device="cuda") for part in (layer, rest_of_head))
    compute, copier = torch.cuda.current_stream(), torch.cuda.Stream()
    arrived, freed = torch.cuda.Event(), torch.cuda.Event()

    def before_layer(*_: object) -> None:
        freed.record(compute)
        freed.wait(copier)
        arrived.wait(compute)
        with copier:
            layer_target.copy_(layer, non_blocking=True)
        arrived.record(copier)

    def before_head(*_: object) -> None:
        arrived.wait(compute)
        head_target.copy_(rest_of_head, non_blocking=True)

    hooks = [one.register_forward_pre_hook(before_layer) for one in layers]
    hooks.append(head.register_forward_pre_hook(before_head))
    ms = run(model, length).ms
    for hook in hooks:
        hook.remove()
    return ms


def describe(passes: list[Pass]) -> str:
    times = sorted(one.ms for one in passes)
    return (
        f"{median(times):5.1f} ms ({times[0]:.1f}-{times[-1]:.1f}), "
        f"enqueued in {median(one.python_ms for one in passes):4.1f} ms, "
        f"peak {max(one.peak_mib for one in passes):6.1f} MiB"
    )


def against_limits(model: nn.Module, manager: OffloadManager, profiled: bool) -> tuple[bool, list[float]]:
    """Return whether the targets are met, and the offloaded model's time at each length."""
    pinned = torch.empty(size(model), dtype=torch.uint8, pin_memory=True)
    saved_mib = (len(pinned) - manager.pool.max_bytes) / MIB
    print(f"weights {len(pinned) / MIB:.1f} MiB, pool {manager.pool.max_bytes / MIB:.1f} MiB")
    resident_bytes = torch.cuda.memory_allocated()
    offloaded = deepcopy(model)
    apply_offload_to_model(offloaded, manager)

    met, times = True, []
    for length in LENGTHS:
        copies, plain, bare, ours = [], [], [], []
        for _ in range(ROUNDS):
            manager.evict()
            copies.append(copy_ms(pinned))
            plain.append(run(model, length))
            bare.append(bare_ms(model, pinned, length))
            ours.append(run(offloaded, length, other_bytes=resident_bytes))
        times.append(median(one.ms for one in ours))
        ratio = times[-1] / max(median(copies), median(one.ms for one in plain))
        peak, allowed = max(one.peak_mib for one in ours), max(one.peak_mib for one in plain) - saved_mib
        error = torch.stack([one.logits - plain[0].logits for one in ours]).abs().max().item()
        targets = {
            f"{ratio:.2f}× the larger limit (target {TARGET}×)": ratio <= TARGET,
            f"peak {peak:.1f} MiB (target {allowed:.1f})": peak <= allowed,
            f"logits differ by {error:g} (target 0)": error == 0,
        }
        print(f"{length} tokens")
        print(f"  one copy  {median(copies):5.1f} ms ({min(copies):.1f}-{max(copies):.1f})")
        print(f"  resident  {describe(plain)}")
        print(f"  bare      {median(bare):5.1f} ms ({min(bare):.1f}-{max(bare):.1f})")
        print(f"  offloaded {describe(ours)}")
        for target, reached in targets.items():
            print(f"  {target}: {'met' if reached else 'MISSED'}")
        met = met and all(targets.values())
    if profiled:
        profile(offloaded, manager)
    manager.evict()
    return met, times


def against_peers(model: nn.Module, limit: int, ours: list[float]) -> bool:
    import accelerate

    def row(name: str, variant: nn.Module) -> list[float]:
        passes = [run(variant, length, samples=3) for length in LENGTHS]
        print(f"{name}:", "; ".join(f"{one.ms:.1f} ms, {one.peak_mib:.0f} MiB" for one in passes))
        return [one.ms for one in passes]

    with apply_offload_to_model(model, OffloadManager(max_gpu_bytes=limit, asynchronous=False)):
        row("blocking", model)
    peer = accelerate.cpu_offload(model.cpu(), torch.device("cuda", 0))
    times = row(f"accelerate {accelerate.__version__}", peer)
    speedups = [theirs / mine for theirs, mine in zip(times, ours, strict=True)]
    print("against accelerate:", ", ".join(f"{speedup:.1f}×" for speedup in speedups))
    return min(speedups) >= 1.5


@torch.inference_mode()
def profile(model: Any, manager: OffloadManager) -> None:
    """Print when Python and the GPU reach each stage of a pass, and the library's slowest functions."""
    inner = model.model.model
    stages = {"first layer": inner.layers[0], "last norm": inner.norm, "head": model.model.lm_head}
    marks: list[tuple[float, Any]] = []

    def mark(*_: object) -> None:
        marks.append((time.perf_counter(), torch.cuda.Event(enable_timing=True)))
        marks[-1][1].record()

    hooks = [module.register_forward_pre_hook(mark) for module in stages.values()]
    print(f"ms until Python/the GPU reaches: {', '.join(stages)}, the end")
    for length in LENGTHS:
        tokens = prompt(length)
        for _ in range(3):
            manager.reset_stats()
            marks.clear()
            torch.cuda.synchronize()
            mark(), model(tokens), mark()  # type: ignore[func-returns-value]
            torch.cuda.synchronize()
        (start, first), stats = marks[0], manager.stats()
        reached = [f"{1e3 * (at - start):.1f}/{first.elapsed_time(event):.1f}" for at, event in marks[1:]]
        print(
            f"{length:>6}",
            *reached,
            f"link busy {stats.load_ms:.1f}, {stats.dispatches} dispatches",
            sep="  ",
        )
    for hook in hooks:
        hook.remove()

    profiler, tokens = cProfile.Profile(), prompt(LENGTHS[0])
    for _ in range(5):
        profiler.runcall(model, tokens)
        torch.cuda.synchronize()
    # What the library calls directly is listed too. The profiler makes all of it slower.
    rows = [
        (own, total, calls, f"{Path(file).name}:{name}")
        for (file, _, name), (_, calls, own, total, callers) in pstats.Stats(profiler).stats.items()  # type: ignore[attr-defined]
        if any("tasks/offload/" in caller[0] for caller in [(file,), *callers]) and name != "forward"
    ]
    print("own ms  total ms  calls, in a pass under cProfile")
    for own, total, calls, name in sorted(rows, reverse=True)[:24]:
        print(f"{200 * own:6.2f} {200 * total:9.2f} {calls // 5:6}  {name[:70]}")


def main(peers: bool, profiled: bool) -> bool:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    model = build()
    two_layers = 2 * size(model.model.model.layers[0])
    met, times = against_limits(model, OffloadManager(max_gpu_bytes=two_layers), profiled)
    return (not peers or against_peers(model, two_layers, times)) and met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--profile", action="store_true")
    flags = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    sys.exit(0 if main(flags.peers, flags.profile) else 1)
