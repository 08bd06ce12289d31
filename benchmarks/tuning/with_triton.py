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
from functools import partial
from statistics import median
from typing import Any

import triton
from triton.runtime.errors import OutOfResources, PTXASError

from benchmarks.tuning.work import WORK, Knobs, Work

SAMPLED = 100  # configs that the peer is timed on
RETIMED, ROUNDS = 12, 5  # the best configs of a rough timing are timed again, in turns
OPTIONS = ("num_warps", "num_stages")
INVALID = (OutOfResources, PTXASError)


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


def compile_all(name: str, configs: list[Knobs]) -> None:
    work = WORK[name]
    inputs = [work.sweep.inputs(shape) for shape in work.shapes]
    for knobs in configs:
        with suppress(*INVALID):
            for tensors in inputs:
                launcher(work)(*tensors, **knobs)


def truth(name: str, chosen: dict[str, list[Knobs]]) -> dict[str, list[float]]:
    """Return, by shape, the time of each chosen config as a multiple of the best time of all."""
    work, cores = WORK[name], len(os.sched_getaffinity(0))
    configs = list(filter(work.is_sound, work.configs()))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map(partial(compile_all, name), [configs[first::cores] for first in range(cores)])

    def ms(tensors: Any, knobs: Knobs, for_ms: float) -> float:
        with suppress(*INVALID):
            call = partial(launcher(work), *tensors, **knobs)
            return float(triton.testing.do_bench(call, warmup=0, rep=for_ms, return_mode="median"))
        return math.inf

    found = {}
    for shape, own in chosen.items():
        tensors = work.sweep.inputs(shape)
        rivals = own + sorted(configs, key=partial(ms, tensors, for_ms=1))[:RETIMED]
        rounds = [[ms(tensors, knobs, 25) for knobs in rivals] for _ in range(ROUNDS)]
        times = list(map(median, zip(*rounds, strict=True)))
        found[shape] = [one / min(times) for one in times[: len(own)]]
    return found


if __name__ == "__main__":
    part, name = sys.argv[1:]
    print(json.dumps(peer(WORK[name]) if part == "peer" else truth(name, json.load(sys.stdin))))
