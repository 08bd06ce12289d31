"""What runs without raysweep: the peer, and the timing of every config. Each is a process of its own.

    python -m benchmarks.tuning.with_triton peer WORK
    python -m benchmarks.tuning.with_triton truth WORK < CONFIGS.json

Each prints JSON. `truth` also times the configs that it is given as carefully as the best.
"""

import importlib
import json
import math
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from statistics import median
from typing import Any

import torch
import triton
from triton.runtime.errors import OutOfResources, PTXASError

from benchmarks.tuning.work import WORK, Knobs, Work

SAMPLED = 100  # configs that the peer is timed on
RETIMED, ROUNDS = 12, 5  # the best configs of a rough timing are timed again, in turns
FAR_BEHIND, LAUNCH_MS = 2, 0.05  # a config whose single call is so slow gets no rough timing
OPTIONS = ("num_warps", "num_stages")
INVALID = (OutOfResources, PTXASError, triton.CompilationError)


def launcher(work: Work) -> Callable[..., Any]:
    return getattr(importlib.import_module(work.module), work.module.rpartition(".")[2])


def peer(work: Work) -> dict[str, float]:
    """Autotune a sample of the sound configs. Return its seconds, and the share of all that it was."""
    sound = list(filter(work.is_sound, work.configs()))
    configs = [
        triton.Config({k: v for k, v in one.items() if k not in OPTIONS}, **{k: one[k] for k in OPTIONS})
        for one in random.Random(0).sample(sound, min(SAMPLED, len(sound)))
    ]
    module: Any = importlib.import_module(work.module)
    kernel, inputs = module.kernel, [work.sweep.inputs(shape) for shape in work.shapes]
    began = time.monotonic()
    for tensors in inputs:
        module.kernel = triton.autotune(configs, key=[])(kernel)
        launcher(work)(*tensors).sum().item()
    return {"tuning_s": time.monotonic() - began, "share": len(configs) / len(sound)}


def compile_one(name: str, knobs: Knobs) -> None:
    with suppress(*INVALID):
        for tensors in inputs_of(name):
            launcher(WORK[name])(*tensors, **knobs)


@cache
def inputs_of(name: str) -> list[Any]:
    return [WORK[name].sweep.inputs(shape) for shape in WORK[name].shapes]


def truth(name: str, chosen: dict[str, list[Knobs]]) -> dict[str, list[float]]:
    """Return, by shape, the time of each chosen config as a multiple of the best time of all."""
    work, cores = WORK[name], len(os.sched_getaffinity(0))
    configs = list(filter(work.is_sound, work.configs()))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map(partial(compile_one, name), configs, chunksize=1)

    def once_ms(tensors: Any, knobs: Knobs) -> float:
        with suppress(*INVALID):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            for event in (start, end):  # the first call loads the kernel, and hides the second's launch
                launcher(work)(*tensors, **knobs)
                event.record()
            end.synchronize()
            return float(start.elapsed_time(end))
        return math.inf

    def ms(tensors: Any, knobs: Knobs, for_ms: float) -> float:
        with suppress(*INVALID):
            call = partial(launcher(work), *tensors, **knobs)
            return float(triton.testing.do_bench(call, warmup=0, rep=for_ms, return_mode="median"))
        return math.inf

    found = {}
    for shape, own in chosen.items():
        tensors = work.sweep.inputs(shape)
        rough = [once_ms(tensors, knobs) for knobs in configs]
        limit = FAR_BEHIND * min(rough) + LAUNCH_MS
        near = [knobs for knobs, took in zip(configs, rough, strict=True) if took <= limit]
        rivals = own + sorted(near, key=partial(ms, tensors, for_ms=1))[:RETIMED]
        rounds = [[ms(tensors, knobs, 25) for knobs in rivals] for _ in range(ROUNDS)]
        times = list(map(median, zip(*rounds, strict=True)))
        found[shape] = [one / min(times) for one in times[: len(own)]]
    return found


if __name__ == "__main__":
    part, name = sys.argv[1:]
    print(json.dumps(peer(WORK[name]) if part == "peer" else truth(name, json.load(sys.stdin))))
