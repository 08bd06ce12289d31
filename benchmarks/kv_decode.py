"""The tuned decode step beside its bandwidth floor and beside transformers with kvpress. Needs an 80 GB GPU.

    python benchmarks/kv_decode.py

The floor is (weights + cache bytes) / bandwidth, with the cache at its mean size over the steps. The
targets are 1.15× the floor, and 1.4× with an FP8 cache. `--no-peer` leaves transformers out.

With 128 rows and a small cache, the matrix products set the time. Neither cuBLASLt nor fetching the next
weights into the L2 cache helps, and splitting the products by depth gains at most 0.3%.
"""

import contextlib
import gc
import sys
from typing import Any

import torch
from kvpress import StreamingLLMPress
from transformers import DynamicCache

from orchestrator import measure
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.generation import time_generation
from tasks.kv.methods.compressor import Compressor
from tasks.kv.models.source import Source, locate
from tasks.kv.prompts.batch import Prompts
from tasks.kv.prompts.maker import PromptMaker

SHAPES = [(1, 256), (8, 2048), (32, 2048), (128, 512), (128, 2048)]
FP8_SHAPES = [(32, 2048), (128, 512)]
OUTPUT_LEN, PEER_STEPS = 64, 6
TARGET, FP8_TARGET = 1.15, 1.4
METHODS = {
    "none": None,
    "streaming_llm": Compressor("streaming_llm", StreamingLLMPress(0.8)),
    "fp8": Compressor("fp8", None, fp8=True),
}


def bandwidth() -> float:
    """Bytes read and written per millisecond, in a large copy on the device."""
    source = torch.randn(2**29, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / measure.time(lambda: target.copy_(source))


def tuned(engine: TunedEngine, prompts: Prompts, compressor: Compressor | None) -> tuple[float, float]:
    """Milliseconds per step, and cache bytes. Capturing the graph has already run the step once."""
    timing = time_generation(engine, prompts, OUTPUT_LEN, compressor)
    return timing.later_tokens_ms / (OUTPUT_LEN - 1), (timing.compressed.bytes + timing.final.bytes) / 2


@torch.no_grad()
def peer(model: Any, prompts: Prompts, press: Any) -> float:
    """Milliseconds per step, the second time through the same lengths: each new length costs a plan."""
    cache = DynamicCache()
    with press(model) if press else contextlib.nullcontext():
        logits = model(prompts.ids, past_key_values=cache, logits_to_keep=1).logits
    kept = cache.get_seq_length()
    positions = torch.arange(prompts.tokens, prompts.tokens + PEER_STEPS, device="cuda").view(-1, 1, 1)
    for _ in range(2):
        cache.crop(kept)
        with measure.phase("peer") as steps:
            for position in positions:
                logits = model(logits.argmax(-1), past_key_values=cache, position_ids=position).logits
    return steps.ms / PEER_STEPS


def fresh_engine(source: Source) -> TunedEngine:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return TunedEngine(source, torch.bfloat16, "cuda")


def peak() -> str:
    return f"{torch.cuda.max_memory_allocated() / 2**30:5.1f}"


def tuned_cells(source: Source, prompts: Prompts, method: str, rate: float) -> tuple[str, float | None]:
    """Return the tuned engine's columns, and its ratio to the floor."""
    engine = fresh_engine(source)
    try:
        ms, cache_bytes = tuned(engine, prompts, METHODS[method])
    except torch.OutOfMemoryError:
        return f"{'oom':>6}".ljust(26), None
    floor = (weight_bytes(engine) + cache_bytes) / rate
    return f"{ms:6.2f} {floor:6.2f} {ms / floor:6.3f} {peak()}", ms / floor


def peer_cells(source: Source, prompts: Prompts, method: str) -> str:
    compressor = METHODS[method]
    try:
        ms = peer(fresh_engine(source).model.lm, prompts, compressor and compressor.press)
    except torch.OutOfMemoryError:
        return f"{'oom':>6}"
    return f"{ms:6.2f} {peak()}"


def weight_bytes(engine: TunedEngine) -> int:
    return sum(parameter.nbytes for parameter in engine.model.lm.parameters())


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(__doc__)
    rate, source = bandwidth(), locate("random:llama-7b")
    print(f"{torch.cuda.get_device_name()}: a copy moves {rate / 1e9:.2f} TB/s; ms per step and peak GiB")
    print(f"{'shape':>10} {'method':>14} {'tuned':>6} {'floor':>6} {'ratio':>6} {'GiB':>5} {'peer':>6}  GiB")
    cases = [(shape, method) for shape in SHAPES for method in ("none", "streaming_llm")]
    worst = {TARGET: 0.0, FP8_TARGET: 0.0}
    for (batch_size, input_len), method in [*cases, *((shape, "fp8") for shape in FP8_SHAPES)]:
        prompts = PromptMaker(source, input_len, 0, None, "cuda").batch(batch_size)
        cells, ratio = tuned_cells(source, prompts, method, rate)
        if method != "fp8" and "--no-peer" not in sys.argv:
            cells += " " + peer_cells(source, prompts, method)
        print(f"{f'{batch_size} × {input_len}':>10} {method:>14} {cells}", flush=True)
        target = FP8_TARGET if method == "fp8" else TARGET
        worst[target] = max(worst[target], ratio or 0)
    for target, ratio in worst.items():
        print(f"worst: {ratio:.3f}× the floor, where the target is {target}×")
    return int(any(not 0 < ratio <= target for target, ratio in worst.items()))


if __name__ == "__main__":
    sys.exit(main())
