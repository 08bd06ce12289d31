"""Timing a function that can be called again and again."""

import math
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Literal

from orchestrator.measure import cuda, cupti, pending, profiling, team
from orchestrator.measure.rank_sampler import RankSampler
from orchestrator.measure.recorder import recorder
from orchestrator.measure.samplers import CallSampler, KernelSampler, Sampler

WINDOW_CALLS, WINDOW_S = 5, 0.025
SETTLED = 0.03  # two warm-up windows in a row agree this well
DRIFTED = 0.10  # the first and the last third of the samples differ this much
FEWEST, USUAL, MOST = 3, 10, 2000
SHORTEST_S = 0.1


def time(
    fn: Callable[[], object],
    *,
    name: str = "time",
    mode: Literal["call", "kernel"] = "call",
    precision: float = 0.01,
    max_seconds: float = 3.0,
    flush_l2: bool = False,
    warmup: int | None = None,
    samples: int | None = None,
) -> float:
    """Return the median time of `fn()` in milliseconds, and keep the samples under `name`.

    With `mode="call"` that is the time until the call's work is done, its launch included. With
    `mode="kernel"` it is the time for which the GPU is busy with the call's kernels and copies. In both,
    work that `fn` returns unfinished is waited for: JAX arrays, coroutines, futures and generators.

    It warms up until the timings settle, then samples until the median is known to within `precision`.
    Each of the two stages ends after `max_seconds` at the latest. `warmup` and `samples` fix the numbers of
    calls instead. `flush_l2` empties the cache before each call.

    In a trial with ranks, every rank must call it. They make the same number of calls and start each
    together, and a call's time is the slowest rank's.
    """
    if mode not in ("call", "kernel"):
        raise ValueError(f'mode must be "call" or "kernel", not {mode!r}')
    if precision <= 0 or max_seconds <= 0 or (warmup or 0) < 0 or (samples is not None and samples < 1):
        raise ValueError("precision, max_seconds and samples must be positive, and warmup at least 0")
    with profiling.timing() as wants_profile:
        ms = sample(fn, name, mode, precision, max_seconds, flush_l2, warmup, samples)
        if wants_profile:
            profiling.profile_calls(name, fn, ms)
    if warmup != 0:
        recorder.warm_ms.append(ms)
    return ms


def sample(
    fn: Callable[[], object],
    name: str,
    mode: str,
    precision: float,
    max_seconds: float,
    flush_l2: bool,
    warmup: int | None,
    samples: int | None,
) -> float:
    """Do the work of `time`, whose arguments these are."""
    if warmup != 0:
        # The first call may compile, or be the first use of the GPU, which decides the method.
        pending.finish(pending.find(fn()))

    own = choose_sampler(fn, name, mode, flush_l2)
    others = team.current()
    with closing(RankSampler(own, others) if others else own) as sampler:
        if warmup is not None:
            warm_up(sampler, calls=warmup - 1)
        else:
            if not settle(sampler, max_seconds, sampler.now):
                recorder.warn(f"{name}: timings had not settled when the warm-up ended, so raise max_seconds")
            sampler.probe()
        if samples is not None:
            values = [sampler() for _ in range(samples)]
        else:
            values = collect(sampler, precision, max_seconds, sampler.now)
            if uncertainty(values) > precision or drifted(values):
                recorder.warn(f"{name}: sampling ended before the median was steady to {precision:.1%}")

    if isinstance(own, KernelSampler) and not any(values):
        raise ValueError(f'{name}: mode="kernel" found nothing to time, as the function does no GPU work')
    if mode == "call" and len(values) >= FEWEST and sampler.is_mostly_launch(median(values)):
        recorder.warn(
            f'{name}: most of the call is launch overhead. measure.time(..., mode="kernel") gives the '
            "GPU's own time"
        )
    sampler.record(name, values)
    return median(values)


def choose_sampler(fn: Callable[[], object], name: str, mode: str, flush_l2: bool) -> Sampler:
    """Return the sampler for `mode`. Without a GPU there is no launch, and both modes time the call."""
    driver = cuda.driver() if recorder.device != "cpu" else None
    if driver and not driver.devices_in_use():
        driver = None
    if mode == "kernel" and driver:
        try:
            return KernelSampler(fn, flush_l2, driver)
        except cupti.CuptiBusy:
            recorder.warn(f'{name}: mode="kernel" timed the whole call, as a profiler is attached')
    elif mode == "kernel" and recorder.device == "cuda":
        recorder.warn(f'{name}: mode="kernel" timed the whole call, as the GPU had not been used')
    return CallSampler(fn, flush_l2, driver)


def warm_up(sampler: Sampler, calls: int) -> None:
    """Call the function exactly `calls` times. The probe, if there is one, is the last of them."""
    for _ in range(calls - 1):
        sampler()
    if calls > 0 and not sampler.probe():
        sampler()


def settle(sample: Callable[[], float], max_seconds: float, now: Callable[[], float]) -> bool:
    """Call `sample` in windows until two in a row agree. False if the time ran out first."""
    deadline, previous = now() + max_seconds, math.inf
    while True:
        window: list[float] = []
        until = now() + WINDOW_S
        while len(window) < WINDOW_CALLS or now() < until:
            window.append(sample())
            if now() > deadline:
                return len(window) > 1 and abs(window[-1] - window[-2]) <= SETTLED * window[-1]
        level = median(window)
        if abs(level - previous) <= SETTLED * level:
            return True
        previous = level


def collect(
    sample: Callable[[], float], precision: float, max_seconds: float, now: Callable[[], float]
) -> list[float]:
    began, next_look = now(), USUAL
    values: list[float] = []
    while True:
        values.append(sample())
        elapsed = now() - began
        if elapsed > max_seconds and len(values) >= FEWEST:
            return values
        if len(values) < next_look:
            continue
        if drifted(values):  # the warm-up ended on a plateau: the early samples belong to it
            values = values[len(values) // 2 :]
        elif len(values) >= MOST or (elapsed >= SHORTEST_S and uncertainty(values) <= precision):
            return values
        next_look = min(MOST, max(USUAL, math.ceil(1.25 * len(values))))


def uncertainty(values: list[float]) -> float:
    """Half the width of the median's 95% order-statistic interval, relative to the median."""
    ordered, n = sorted(values), len(values)
    outside = max(0, math.floor(n / 2 - 0.98 * math.sqrt(n)))
    return (ordered[n - 1 - outside] - ordered[outside]) / 2 / (median(ordered) or 1.0)


def drifted(values: list[float]) -> bool:
    third = max(1, len(values) // 3)
    first, last = median(values[:third]), median(values[-third:])
    return abs(first - last) > DRIFTED * last
