"""Whole-model offloading beside its two limits: one copy of the weights, and the resident model.

    python benchmarks/offload_model.py [--peers]

Both the resident and the offloaded pass are CUDA graphs, and their peaks include the graphs' memory. The
targets, for a prefill of the Qwen2.5-0.5B shape in fp16 at each length, are at most 1.2× the larger limit,
the resident model's logits, and its peak with two layers in place of all weights. Such a pool cannot fetch
the 260 MiB head early, so the pass ends by waiting for it.

--peers adds the same pool without a graph, a blocking one, and accelerate's cpu_offload, than which it must
be 1.5× as fast.
"""

import argparse
import gc
import sys
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from orchestrator import measure
from tasks.offload import OffloadManager, apply_offload_to_model
from tasks.offload.prefill import LastLogits
from tasks.offload.study.config import SHAPES
from tasks.offload.study.methods import Method

SHAPE = SHAPES["random:qwen2.5-0.5b"]
LENGTHS = (128, 2048, 8192)
TARGET, PEER_TARGET = 1.2, 1.5
MIB = 2**20


class Pass(NamedTuple):
    ms: float
    peak_mib: float
    logits: torch.Tensor


def size(module: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in module.parameters())


def copy_ms(nbytes: int) -> float:
    source = torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)
    target = torch.empty_like(source, device="cuda")
    return measure.time(lambda: target.copy_(source, non_blocking=True), warmup=1, samples=7)


@torch.inference_mode()
def run(model: nn.Module, length: int, in_graph: bool) -> Pass:
    gc.collect()
    tokens = (torch.arange(length, device="cuda") * 7919 % SHAPE["vocab_size"])[None]
    method = Method(model, None).graphed(tokens) if in_graph else Method(model, None)
    if in_graph and not method.graph:
        sys.exit("the pass waits for the GPU, so no graph holds it")
    ms = measure.time(partial(method.run, tokens), warmup=2, samples=7 if in_graph else 3)
    logits, peak = method.with_peak(tokens, "cuda")
    return Pass(ms, (peak or 0) / MIB, logits.cpu())


def row(name: str, model: nn.Module, in_graph: bool) -> list[Pass]:
    passes = [run(model, length, in_graph) for length in LENGTHS]
    print(f"{name:<24}", "; ".join(f"{one.ms:.1f} ms, {one.peak_mib:.0f} MiB" for one in passes), flush=True)
    return passes


def main(peers: bool) -> bool:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; prompts of {LENGTHS} tokens")
    torch.manual_seed(0)
    with torch.device("cuda"):
        inner = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPE), dtype=torch.float16)
    model, two_layers = LastLogits(inner).eval(), 2 * size(inner.model.layers[0])
    copy, resident = copy_ms(size(model)), row("resident", model, in_graph=True)
    with apply_offload_to_model(model, OffloadManager(max_gpu_bytes=two_layers)):
        ours = row("pool, async", model, in_graph=True)
    ratios = [own.ms / max(copy, plain.ms) for own, plain in zip(ours, resident, strict=True)]
    is_equal = all(torch.equal(own.logits, plain.logits) for own, plain in zip(ours, resident, strict=True))
    print(f"One copy takes {copy:.1f} ms. Equal logits: {is_equal}.")
    print(", ".join(f"{ratio:.2f}×" for ratio in ratios), f"the larger limit (target: {TARGET}×)")
    allowed = [plain.peak_mib - (size(model) - two_layers) / MIB for plain in resident]
    print("The targets for the pool's peaks:", ", ".join(f"{mib:.0f} MiB" for mib in allowed))
    is_small = all(own.peak_mib <= mib for own, mib in zip(ours, allowed, strict=True))
    is_met = is_equal and is_small and max(ratios) <= TARGET
    return (not peers or beats_peers(model, two_layers, ours)) and is_met


def beats_peers(model: nn.Module, limit: int, ours: list[Pass]) -> bool:
    import accelerate

    with apply_offload_to_model(model, OffloadManager(max_gpu_bytes=limit, asynchronous=False)):
        row("pool, blocking", model, in_graph=True)
    torch._C._cuda_clearCublasWorkspaces()  # the graphs' stream has one that the other rows do not use
    with apply_offload_to_model(model, OffloadManager(max_gpu_bytes=limit)):
        row("pool, async, no graph", model, in_graph=False)
    peer = accelerate.cpu_offload(model.cpu(), torch.device("cuda", 0))
    theirs = row(f"accelerate {accelerate.__version__}", peer, in_graph=False)
    return all(other.ms >= PEER_TARGET * own.ms for other, own in zip(theirs, ours, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", action="store_true")
    flags = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    sys.exit(0 if main(flags.peers) else 1)
