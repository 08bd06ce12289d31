"""Where the KV server's time goes when it takes in a prompt: to the host, or to the GPU's kernels.

    python benchmarks/kv_admission.py

The server queues no decode step meanwhile, so the GPU idles for what its kernels leave of that time.
"""

import gc
import sys
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from orchestrator import measure
from tasks.kv.serving.scheduler import Request
from tasks.kv.serving.server import Parts, build
from tasks.kv.serving.settings import parse

METHODS = ("none", "fp8", "fp8(press=snapkv)")
LENGTHS = (2048, 3584)
REPEATS = 7
SERVER = "--port 1 --model random:llama-7b --compression-factor 5 --pool-gib 8 --max-batch 1"


def admit(parts: Parts, length: int) -> None:
    """Prefill and compress a prompt, move it into the pool, and wait for the GPU."""
    request, batch = Request(list(range(length)), max_tokens=128), parts.scheduler.batch
    batch.join(request, parts.reader(request.prompt), request.steps)
    batch.leave(request)
    torch.cuda.synchronize()


def kernels_ms(parts: Parts, length: int) -> list[float]:
    """Return the duration of each kernel and copy. The profiler slows the host, so this is a run apart."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        admit(parts, length)
    on_gpu = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return [event.device_time / 1000 for event in on_gpu]


@torch.no_grad()
def show(method: str) -> None:
    parts = build(parse([*SERVER.split(), "--method", method]))
    for length in LENGTHS:
        wall = measure.time(partial(admit, parts, length), warmup=1, samples=REPEATS)
        kernels = kernels_ms(parts, length)
        print(
            f"{method:<18} {length} tokens: {wall:6.1f} ms, of which {len(kernels)} kernels"
            f" take {sum(kernels):6.1f} ms ({sum(kernels) / wall:.0%})"
        )


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU with 32 GB.")
    print(torch.cuda.get_device_name())
    for method in METHODS:
        show(method)
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
