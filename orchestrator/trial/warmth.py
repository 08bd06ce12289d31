"""What a trial's process knows of its compiler caches, and of whether compiling is in its figures."""

import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from orchestrator.measure.recorder import recorder
from orchestrator.model.compile_caches import JAX, chosen, usual

COMPILERS = {"triton.compiler": "TRITON_CACHE_DIR", "cupy": "CUPY_CACHE_DIR"}  # by module
TIME_WORDS = {"s", "ms", "us", "ns", "sec", "secs", "seconds", "time", "latency", "duration", "elapsed"}
TIME_WORDS |= {"compile", "compilation", "first", "startup", "wall"}
RATE = re.compile(r"(per_|/|[kmgt]b_)(s|sec|ms|us)\b")


def report(metrics: Mapping[str, Any]) -> dict[str, Any]:
    env, cwd = dict(os.environ), "/"
    with suppress(FileNotFoundError):  # the task may have deleted it
        cwd = os.getcwd()
    if folder := getattr(getattr(sys.modules.get("jax"), "config", None), JAX.lower(), None):
        env[JAX] = str(folder)
    return {
        "chosen": chosen(env, cwd),
        "imported": [usual(env)[name] for module, name in COMPILERS.items() if module in sys.modules],
        "warms_itself": recorder.is_warmed_up or bool(recorder.warm_ms and not own_times(metrics)),
        "own_times": own_times(metrics),
    }


def own_times(metrics: Mapping[str, Any]) -> list[str]:
    """Return the metrics that are times, and do not come from a `measure.time` that has warmed up."""
    times = {n: v for n, v in metrics.items() if type(v) in (int, float) and v > 0 and is_time(n.lower())}
    return [
        name for name, value in times.items() if not any(comes_from(value, ms) for ms in recorder.warm_ms)
    ]


def is_time(name: str) -> bool:
    return not RATE.search(name) and not TIME_WORDS.isdisjoint(re.split(r"[^a-z]+", name))


def comes_from(value: float, ms: float) -> bool:
    """Return whether `value` is `ms` rounded, or in another unit, or for one of several items."""
    if ms <= 0 or not math.isfinite(value):
        return False
    if any(value == round(ms * unit, digits) for unit in (1e-3, 1, 1e3) for digits in range(7)):
        return True
    ratios = (ratio for unit in (1, 1e3, 1e6) for ratio in (value / ms / unit, ms * unit / value))
    return any(0.5 < ratio < 1e6 and math.isclose(ratio, round(ratio), rel_tol=1e-13) for ratio in ratios)
