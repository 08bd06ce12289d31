"""Whether the KV server is a strong baseline. Needs an 80 GB GPU.

    python benchmarks/kv_serving.py

With sequences of mixed lengths, a decode step is to be within 1.4× of (weights + cache bytes) / bandwidth.
Under more users than fit, the GPU is to be busy 95% of the time, as NVML sees it.

The step misses its target for 250 sequences of Mistral with an FP8 cache. Attention over FP8 takes about 1.4×
its own floor there, and so many rows make arithmetic slow the matrix products.
"""

import gc
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import pynvml
import torch

from benchmarks.kv_decode import bandwidth, weight_bytes
from orchestrator import Load, measure
from orchestrator.subjects.served.load.run import run_load
from orchestrator.subjects.served.target import Target, local_url
from orchestrator.trial.own import free_port
from tasks.kv.engines import fp8
from tasks.kv.engines.store import Store
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.models.source import Source, locate
from tasks.kv.serving.batch import Batch, Prefilled
from tasks.kv.serving.pool import Pool

STEP_TARGET, BUSY_TARGET = 1.4, 0.95
STEPS, POOL_BYTES = 20, 56 * 2**30
# Each model's batches, as (sequences, the longest). Lengths are log-uniform from 64 tokens to that.
MIXES = {
    "random:llama-7b": [(5, 4000), (30, 4000), (90, 4000), (250, 1000)],
    "random:mistral-7b": [(5, 32000), (60, 32000), (250, 4000)],
}
PROMPTS = (3584, 2048)  # the shorter leaves the host less time for its part
SAMPLE_S = 0.1


def mixed_lengths(count: int, longest: int) -> list[int]:
    rng = random.Random(0)
    return [round(64 * (longest / 64) ** rng.random()) for _ in range(count - 1)] + [longest]


def random_prompt(source: Source, length: int, dtype: torch.dtype) -> Prefilled:
    """Return a cache of random values, which takes as long to read as a prompt's."""
    text, store = source.text_config, Store(1, spare=0)
    keys = torch.randn(1, text.num_key_value_heads, length, source.head_dim, device="cuda").to(dtype)
    scales = torch.ones(1, keys.shape[1], 2, device="cuda") if dtype == fp8.DTYPE else None
    for layer in range(text.num_hidden_layers):
        store.write(layer, 0, keys, keys, scales)
    return Prefilled(store, torch.randn(1, text.vocab_size, device="cuda"), length)


@torch.no_grad()
def step_ratios(model: str, dtype: torch.dtype, rate: float) -> Iterator[float]:
    source = locate(model)
    engine = TunedEngine(source, torch.bfloat16, "cuda")
    pool = Pool(
        POOL_BYTES, source.text_config.num_key_value_heads, source.head_dim, dtype, torch.device("cuda")
    )
    batch: Batch[int] = Batch(engine.decoder, pool, 256, source.max_tokens)
    for count, longest in MIXES[model]:
        lengths, cache_bytes = mixed_lengths(count, longest), 0
        for number, length in enumerate(lengths):
            prompt = random_prompt(source, length, dtype)
            cache_bytes += prompt.store.size().bytes
            batch.join(number, prompt, 1 + STEPS)
        batch.step()
        with measure.phase("steps") as steps:
            for _ in range(STEPS):
                batch.step()
        for number in range(count):
            batch.leave(number)
        ms, floor = steps.ms / STEPS, (weight_bytes(engine) + cache_bytes) / rate
        mix = f"{count} of {min(lengths)} to {longest} tokens"
        print(f"{model:<18} {dtype!s:<20} {mix:<28} {ms:6.2f} ms, floor {floor:6.2f}: {ms / floor:.2f}×")
        yield ms / floor


@contextmanager
def server(method: str) -> Iterator[int]:
    """Give the port of a server that is ready."""
    with free_port() as port:
        flags = ["--port", str(port), "--model", "random:llama-7b", "--method", method]
        with subprocess.Popen(
            [sys.executable, "-m", "tasks.kv.serving", *flags], stdout=subprocess.PIPE
        ) as child:
            try:
                if not (child.stdout and any(line.startswith(b"listening") for line in child.stdout)):
                    sys.exit("the server did not start")
                yield port
            finally:
                child.terminate()


def busy_share(port: int, prompt: int) -> float:
    """Return the share of the measured requests' time in which a kernel ran."""
    load = Load(
        api="completions",
        concurrency=64,
        requests=64,
        input_tokens=prompt,
        output_tokens=128,
        server_metrics="/stats",
    )
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    readings, is_over = [], threading.Event()

    def watch() -> None:
        while not is_over.wait(SAMPLE_S):
            readings.append((time.monotonic(), pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100))

    threading.Thread(target=watch, daemon=True).start()
    metrics = run_load(load, Target(local_url(port)), seed=0)
    is_over.set()
    start = time.monotonic() - int(load.requests) / (metrics["requests_per_s"] or 0)
    busy = fmean(share for at, share in readings if at >= start)
    shown = ("requests_per_s", "failed_requests", "pool_gib", "most_running", "waited_for_room")
    print(f"busy {busy:.1%}; " + ", ".join(f"{name} {metrics[name]:.4g}" for name in shown))
    return busy


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(__doc__)
    shares = []
    for method in ("none", "fp8(press=snapkv)"):
        with server(method) as port:
            for prompt in PROMPTS:
                print(f"{method}, at saturation with prompts of {prompt} tokens:")
                shares.append(busy_share(port, prompt))
    rate = bandwidth()
    ratios: list[float] = []
    print(f"{torch.cuda.get_device_name()}: a copy moves {rate / 1e9:.2f} TB/s")
    for model in MIXES:
        for dtype in (torch.bfloat16, fp8.DTYPE):
            gc.collect()
            torch.cuda.empty_cache()
            ratios += step_ratios(model, dtype, rate)
    print(f"worst step: {max(ratios):.2f}× the floor, where the target is {STEP_TARGET}×")
    print(f"least busy: {min(shares):.1%}, where the target is {BUSY_TARGET:.0%}")
    return int(max(ratios) > STEP_TARGET or min(shares) < BUSY_TARGET)


if __name__ == "__main__":
    sys.exit(main())
