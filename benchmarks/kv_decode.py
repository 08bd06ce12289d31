"""The tuned decode step beside its bandwidth floor and beside transformers with kvpress. Needs an 80 GB GPU.

    python benchmarks/kv_decode.py

The floor is (weights + cache bytes) / bandwidth, with the cache at its mean size over the steps.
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
from tasks.kv.models.source import locate
from tasks.kv.prompts.batch import Prompts
from tasks.kv.prompts.maker import PromptMaker

SHAPES = [(1, 256), (8, 2048), (32, 2048), (128, 512), (128, 2048)]
OUTPUT_LEN, PEER_STEPS, TARGET = 64, 6, 1.4


def bandwidth() -> float:
    """Bytes read and written per millisecond, in a large copy on the device."""
    source = torch.randn(2**29, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / measure.time(lambda: target.copy_(source))


def tuned(engine: TunedEngine, prompts: Prompts, press: Any) -> tuple[float, float]:
    """Milliseconds per step, and cache bytes. Capturing the graph has already run the step once."""
    timing = time_generation(engine, prompts, OUTPUT_LEN, press and Compressor("streaming_llm", press))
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


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(__doc__)
    rate, source = bandwidth(), locate("random:llama-7b")
    print(f"{torch.cuda.get_device_name()}: a copy moves {rate / 1e9:.2f} TB/s; ms per step and peak GiB")
    print(f"{'shape':>10} {'method':>14} {'tuned':>6} {'floor':>6} {'ratio':>6} {'GiB':>5} {'peer':>6}  GiB")
    ratios = []
    for batch_size, input_len in SHAPES:
        prompts = PromptMaker(source, input_len, 0, None, "cuda").batch(batch_size)
        for method, press in (("none", None), ("streaming_llm", StreamingLLMPress(0.8))):
            line = f"{f'{batch_size} × {input_len}':>10} {method:>14}"
            for is_peer in (False, True):
                engine = None
                gc.collect()
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
                engine = TunedEngine(source, torch.bfloat16, "cuda")
                weights = sum(parameter.nbytes for parameter in engine.model.lm.parameters())
                try:
                    if is_peer:
                        line += f" {peer(engine.model.lm, prompts, press):6.2f}"
                    else:
                        ms, cache_bytes = tuned(engine, prompts, press)
                        floor = (weights + cache_bytes) / rate
                        ratios.append(ms / floor)
                        line += f" {ms:6.2f} {floor:6.2f} {ms / floor:6.2f}"
                    line += f" {torch.cuda.max_memory_allocated() / 2**30:5.1f}"
                except torch.OutOfMemoryError:
                    line += f" {'oom':>6}".ljust(13 if is_peer else 27)
            print(line, flush=True)
    print(f"worst: {max(ratios):.2f}× the floor; the target is {TARGET}×")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
