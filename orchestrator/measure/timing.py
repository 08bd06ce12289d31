"""Timing a function that can be called again and again."""

import math
from collections.abc import Callable
from statistics import median
from time import perf_counter

from orchestrator.measure import clocks
from orchestrator.measure.recorder import recorder

WINDOW_CALLS, WINDOW_S = 5, 0.025
SETTLED = 0.03  # two warm-up windows in a row agree this well
DRIFTED = 0.10  # the first and the last third of the samples differ this much
FEWEST, USUAL, MOST = 3, 10, 2000
SHORTEST_S = 0.1


def time(
    fn: Callable[[], object],
    *,
    name: str = "time",
    precision: float = 0.01,
    max_seconds: float = 3.0,
    flush_l2: bool = False,
    warmup: int | None = None,
    samples: int | None = None,
) -> float:
    """The median time of `fn()` in milliseconds. The samples are kept under `name`.

    It warms up until the timings settle, then samples until the median is known to within `precision`.
    Each of the two stages ends after `max_seconds` at the latest. `warmup` and `samples` fix the numbers of
    calls instead.
    """
    if precision <= 0 or max_seconds <= 0 or (warmup or 0) < 0 or (samples is not None and samples < 1):
        raise ValueError("precision, max_seconds and samples must be positive, and warmup at least 0")
    if warmup != 0:
        fn()  # may compile, or be the first use of the GPU, which decides the clock
    sampler = Sampler(fn, flush_l2)
    if warmup is not None:
        for _ in range(warmup - 1):
            sampler()
    elif not settle(sampler, max_seconds):
        recorder.warn(f"{name}: timings had not settled when the warm-up ended; raise max_seconds")

    if samples is not None:
        values = [sampler() for _ in range(samples)]
    else:
        values = collect(sampler, precision, max_seconds)
        if uncertainty(values) > precision or drifted(values):
            recorder.warn(f"{name}: sampling ended before the median was steady to {precision:.1%}")
    recorder.add(name, sampler.clock.name, *values)
    return median(values)


class Sampler:
    """Times one call, on an idle device."""

    def __init__(self, fn: Callable[[], object], flush_l2: bool) -> None:
        self.fn, self.flush_l2 = fn, flush_l2
        self.clock = clocks.current()

    def __call__(self) -> float:
        clock = self.clock
        clock.synchronize()
        if self.flush_l2:
            clock.flush_cache()
        start = clock.mark()
        result = self.fn()
        if hasattr(type(result), "block_until_ready"):  # JAX computes in the background, on a CPU too
            result.block_until_ready()  # type: ignore[attr-defined]
        if clock.name == "host":
            clock.synchronize()
            return clock.between(start, clock.mark())

        # An event on the current stream misses work left on other streams or GPUs. A second one, after a
        # full wait, sees it, but adds the wait's own latency, so it counts only when it is clearly later.
        end = clock.mark()
        clock.wait(end)
        waiting = perf_counter()
        clock.synchronize()
        left_running = perf_counter() - waiting > 50e-6
        return clock.between(start, clock.mark() if left_running else end)


def settle(sample: Callable[[], float], max_seconds: float) -> bool:
    """Call `sample` in windows until two in a row agree. False if the time ran out first."""
    deadline, previous = perf_counter() + max_seconds, math.inf
    while True:
        window: list[float] = []
        until = perf_counter() + WINDOW_S
        while len(window) < WINDOW_CALLS or perf_counter() < until:
            window.append(sample())
            if perf_counter() > deadline:
                return len(window) > 1 and abs(window[-1] - window[-2]) <= SETTLED * window[-1]
        level = median(window)
        if abs(level - previous) <= SETTLED * level:
            return True
        previous = level


def collect(sample: Callable[[], float], precision: float, max_seconds: float) -> list[float]:
    began, next_look = perf_counter(), USUAL
    values: list[float] = []
    while True:
        values.append(sample())
        elapsed = perf_counter() - began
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
