"""Where the KV server's time goes when it takes in a prompt: to the host, or to the GPU's kernels.

    python benchmarks/kv_admission.py

Where the kernels leave much of that time, the host limits the server.
"""

import gc
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from orchestrator import measure
from tasks.kv.serving.request import Request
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


def wall_ms(work: Callable[[], None]) -> float:
    return measure.time(work, warmup=1, samples=REPEATS)


def kernels_ms(work: Callable[[], None]) -> float:
    """Return the total duration of the kernels and copies of one call, after a warm-up."""
    work()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
    on_gpu = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return sum(event.device_time for event in on_gpu) / 1000


@torch.no_grad()
def measured(timer: Callable[[Callable[[], None]], float]) -> dict[tuple[str, int], float]:
    """Return what the timer reads for each method and length, with one server in memory at a time."""
    times = {}
    for method in METHODS:
        parts = build(parse([*SERVER.split(), "--method", method]))
        for length in LENGTHS:
            times[method, length] = timer(partial(admit, parts, length))
        del parts
        gc.collect()
        torch.cuda.empty_cache()
    return times


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU with 32 GB.")
    print(torch.cuda.get_device_name())
    walls = measured(wall_ms)
    # The profiler slows every later launch in its process, so it comes last.
    kernels = measured(kernels_ms)
    for (method, length), wall in walls.items():
        busy = kernels[method, length]
        print(
            f"{method:<18} {length} tokens: {wall:6.1f} ms; kernels take {busy:6.1f} ms ({busy / wall:.0%})"
        )


if __name__ == "__main__":
    main()
