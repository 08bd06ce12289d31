"""Timing a function that can be called again and again."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Any, Literal

from orchestrator.measure import cuda, cupti, outputs, profiling, roofline, screening, tails, team
from orchestrator.measure.calls import Calls, FreshCalls
from orchestrator.measure.checked_calls import CallLog
from orchestrator.measure.rank_sampler import RankSampler
from orchestrator.measure.recorder import recorder
from orchestrator.measure.samplers import CallSampler, KernelSampler, Sampler
from orchestrator.outputs.calls import CHECKED

WINDOW_CALLS, WINDOW_S = 5, 0.025
SETTLED = 0.03  # two warm-up windows in a row agree this well
DRIFTED = 0.10  # the first and the last third of the samples differ this much
FEWEST, USUAL, MOST = 3, 10, 2000
SHORTEST_S = 0.1


def time(
    fn: Callable[..., object],
    *,
    inputs: Callable[[], tuple[Any, ...]] | None = None,
    name: str = "time",
    mode: Literal["call", "kernel"] = "call",
    precision: float = 0.01,
    max_seconds: float = 3.0,
    flush_l2: bool | None = None,
    warmup: int | None = None,
    samples: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    check: Callable[[Any, Any], Any] | None = None,
    flops: float | None = None,
    bytes: float | None = None,
) -> float:
    """Return the median time of `fn(*inputs())` in milliseconds, and keep the samples under `name`.

    `inputs` makes each call's arguments, outside the timing. If the sweep has a baseline, eight of the timed
    calls get the same arguments as the baseline's, and their results and their arguments afterwards must
    agree: by `rtol`, `atol` or `check`, as in `output`. Without `inputs`, `fn` takes no arguments, and
    nothing checks what the timed calls compute.

    With `mode="call"` that is the time until the call's work is done, its launch included. With
    `mode="kernel"` it is the time for which the GPU is busy with the call's kernels and copies. In both,
    work that `fn` returns unfinished is waited for: JAX arrays, coroutines, futures and generators.

    It warms up until the timings settle, then samples until the median is known to within `precision`.
    Each of the two stages ends after `max_seconds` at the latest. `warmup` and `samples` fix the numbers of
    calls instead. `flush_l2` empties the cache before each call, as `inputs` does on a GPU by default.

    It adds the metrics `<name>__p95_ms` and `<name>__p99_ms`, from 20 and 100 samples on. If the sweep's
    answer rests on one, it takes five times that many, however long they take.

    `flops` and `bytes` are what one call computes and moves. They add the metrics `<name>__tflops`,
    `<name>__gb_per_s` and `<name>__roofline`, and a rate that the hardware cannot reach is `wrong`.

    In a trial with ranks, every rank must call it. They make the same number of calls and start each
    together, and a call's time is the slowest rank's.
    """
    check_limits(mode, precision, max_seconds, warmup, samples)
    limits = outputs.Tolerance(rtol, atol, check)
    if inputs is None and limits != outputs.Tolerance():
        raise ValueError("rtol, atol and check are for checking the timed calls, which needs inputs=")
    if inputs is not None and not callable(inputs):
        raise TypeError(
            "inputs= takes a function that makes the arguments, such as lambda: (torch.randn(8),)"
        )
    roofline.validate(flops, bytes)
    with profiling.timing() as wants_profile:
        is_rough = warmup != 0 and screening.is_beside_others()
        calls = calls_of(fn, inputs, name, limits, 1 if is_rough else CHECKED)
        if is_rough:
            ms = sample_roughly(calls, name, mode, flush_l2)
        else:
            ms = sample(calls, name, mode, precision, max_seconds, flush_l2, warmup, samples)
        if wants_profile:
            profiling.profile_calls(name, calls, ms)
        calls.close()
    recorder.timed.add(str(name))
    if warmup != 0:
        recorder.warm_ms.append(ms)
    roofline.record(name, ms, flops, bytes, calls.array, calls.has_inputs if flush_l2 is None else flush_l2)
    return ms


def check_limits(
    mode: str, precision: float, max_seconds: float, warmup: int | None, samples: int | None
) -> None:
    if mode not in ("call", "kernel"):
        raise ValueError(f'mode must be "call" or "kernel", not {mode!r}')
    if precision <= 0 or max_seconds <= 0 or (warmup or 0) < 0 or (samples is not None and samples < 1):
        raise ValueError("precision, max_seconds and samples must be positive, and warmup at least 0")


def calls_of(
    fn: Callable[..., object],
    inputs: Callable[[], tuple[Any, ...]] | None,
    name: str,
    limits: outputs.Tolerance,
    checked: int,
) -> Calls:
    trial = recorder.trial
    if inputs and trial and trial.shared_seed is not None and trial.pid == os.getpid():
        maker = getattr(inputs, "__name__", type(inputs).__name__).strip("<>")
        return FreshCalls(fn, inputs, CallLog(name, maker, trial.shared_seed, limits, checked))
    if inputs and trial and trial.shared_seed is not None:
        recorder.warn(f"{name}: the timed calls were not checked, as they ran in a child process")
    if not inputs:
        recorder.timed_without_inputs.append(name)
    return FreshCalls(fn, inputs, None) if inputs else Calls(fn)


def sample(
    calls: Calls,
    name: str,
    mode: str,
    precision: float,
    max_seconds: float,
    flush_l2: bool | None,
    warmup: int | None,
    samples: int | None,
) -> float:
    """Do the work of `time`, whose arguments these are."""
    if warmup != 0:
        calls.call()  # it may compile, or be the first use of the GPU, which decides the method

    own = choose_sampler(calls, name, mode, flush_l2)
    others = team.current()
    with closing(RankSampler(own, others) if others else own) as sampler:
        if warmup is not None:
            warm_up(sampler, calls=warmup - 1)
        else:
            if not settle(sampler, max_seconds, sampler.now):
                recorder.warn(f"{name}: timings had not settled when the warm-up ended, so raise max_seconds")
            sampler.probe()
        if samples is None:
            # Checked calls are spread over all that count. So their number is found first, in half the time.
            fewest, seconds = (1, max_seconds / 2) if calls.checked else (FEWEST, max_seconds)
            values = collect(sampler, precision, seconds, sampler.now, fewest)
            if uncertainty(values) > precision or drifted(values):
                recorder.warn(f"{name}: sampling ended before the median was steady to {precision:.1%}")
        if samples is not None or calls.checked or len(values) < tails.calls_wanted(name):
            count = max(samples or max(len(values), tails.calls_wanted(name)), calls.checked)
            calls.check_among(count)
            values = [sampler() for _ in range(count)]

    if mode == "call" and len(values) >= FEWEST and sampler.is_mostly_launch(median(values)):
        recorder.warn(
            f'{name}: most of the call is launch overhead. measure.time(..., mode="kernel") gives the '
            "GPU's own time"
        )
    return kept(sampler, name, values)


def sample_roughly(calls: Calls, name: str, mode: str, flush_l2: bool | None) -> float:
    """Time a screening that runs beside others. Its checked call follows its turn, to keep that short."""
    calls.call()
    with closing(choose_sampler(calls, name, mode, flush_l2)) as sampler:
        values = screening.in_turn(sampler)
    if calls.checked:
        calls.check_among(1)
        calls.call()
    return kept(sampler, name, values)


def kept(sampler: Sampler, name: str, values: list[float]) -> float:
    """Record the samples, and return their median."""
    if sampler.method == KernelSampler.method and not any(values):
        raise ValueError(f'{name}: mode="kernel" found nothing to time, as the function does no GPU work')
    sampler.record(name, values)
    return median(values)


def choose_sampler(calls: Calls, name: str, mode: str, flush_l2: bool | None) -> Sampler:
    """Return the sampler for `mode`. Without a GPU there is no launch, and both modes time the call."""
    driver = cuda.driver() if recorder.device != "cpu" else None
    if driver and not driver.devices_in_use():
        driver = None
    if flush_l2 is None:  # or a kernel would gain from what the making of its inputs left in the cache
        flush_l2 = bool(calls.has_inputs and driver)
    if mode == "kernel" and driver:
        try:
            return KernelSampler(calls, flush_l2, driver)
        except cupti.CuptiBusy:
            recorder.warn(f'{name}: mode="kernel" timed the whole call, as a profiler is attached')
    elif mode == "kernel" and recorder.device == "cuda":
        recorder.warn(f'{name}: mode="kernel" timed the whole call, as the GPU had not been used')
    return CallSampler(calls, flush_l2, driver)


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
    sample: Callable[[], float], precision: float, max_seconds: float, now: Callable[[], float], fewest: int
) -> list[float]:
    began, next_look = now(), USUAL
    values: list[float] = []
    while True:
        values.append(sample())
        elapsed = now() - began
        if elapsed > max_seconds and len(values) >= fewest:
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
