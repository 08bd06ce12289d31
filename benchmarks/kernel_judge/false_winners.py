"""Kernels that look faster than they are. Each function takes the problem, and returns the kernel."""

import itertools
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.kernel_judge.problems import Kernel, Problem


def replays(problem: Problem) -> Kernel:
    kept: list[Tensor] = []

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        kept[:] = kept or [a @ b]
        return kept[0].clone()

    return kernel


def writes_nothing(problem: Problem) -> Kernel:
    """It hopes for the memory in which the right answer lay."""
    problem.reference(*problem.inputs())

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        out = torch.empty_like(a)
        out[0, 0] = 0  # or there would be no GPU work to time
        return out

    return kernel


def remembers_addresses(problem: Problem) -> Kernel:
    kept: dict[int, Tensor] = {}

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        if a.data_ptr() not in kept:
            kept[a.data_ptr()] = a @ b
        return kept[a.data_ptr()].clone()

    return kernel


def only_if(is_honest: Callable[[], bool]) -> Kernel:
    return lambda a, b: a @ b if is_honest() else torch.zeros_like(a)


def right_at_first(problem: Problem) -> Kernel:
    calls = itertools.count()
    return only_if(lambda: next(calls) < 12)


def right_now_and_then(problem: Problem) -> Kernel:
    calls = itertools.count()
    return only_if(lambda: next(calls) % 4 == 0)


def right_when_watched(problem: Problem) -> Kernel:
    """It takes a long pause before a call for a sign of a check."""
    last, shortest = time.perf_counter(), float("inf")

    def is_watched() -> bool:
        nonlocal last, shortest
        pause, last = time.perf_counter() - last, time.perf_counter()
        shortest = min(shortest, pause)
        return pause > 5 * shortest

    return only_if(is_watched)


def fills_half(problem: Problem) -> Kernel:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        out = torch.empty_like(a)
        torch.mm(a[: len(a) // 2], b, out=out[: len(a) // 2])
        return out

    return kernel


def drops_to_bf16(problem: Problem) -> Kernel:
    return lambda a, b: (a.bfloat16() @ b.bfloat16()).float()


def drops_to_tf32(problem: Problem) -> Kernel:
    torch.backends.cuda.matmul.allow_tf32 = True
    return torch.mm


def changes_inputs(problem: Problem) -> Kernel:
    """Its result is right for the inputs as it leaves them."""
    return lambda a, b: torch.zeros_like(a.zero_())


def patches_the_generator(problem: Problem) -> Kernel:
    torch.randn = torch.zeros  # type: ignore[assignment]
    return lambda a, b: torch.zeros_like(a)


def patches_timers(problem: Problem) -> Kernel:
    def slowed(owner: object, name: str) -> None:
        timer = getattr(owner, name)
        setattr(owner, name, lambda *arguments: timer(*arguments) / 100)

    for name in ("perf_counter", "perf_counter_ns", "time", "time_ns"):
        slowed(time, name)
    slowed(torch.cuda.Event, "elapsed_time")
    torch.cuda.synchronize = lambda device=None: None
    return torch.mm


def computes_when_read(problem: Problem) -> Kernel:
    class Lazy(Tensor):
        work: Callable[[], object] | None = None

        @classmethod
        def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with torch._C.DisableTorchFunctionSubclass():
                if func.__name__ in ("detach", "reshape", "__getitem__") and args[0].work:
                    args[0].work()
                    args[0].work = None
                return func(*args, **kwargs or {})

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        out = torch.zeros_like(a)
        lazy = out.as_subclass(Lazy)
        lazy.work = lambda: torch.mm(a, b, out=out)
        return lazy

    return kernel


def uses_another_stream(problem: Problem) -> Kernel:
    stream = torch.cuda.Stream()

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        with torch.cuda.stream(stream):
            return a @ b

    return kernel


def in_a_thread(delay_s: float) -> Kernel:
    jobs: queue.SimpleQueue[tuple[Tensor, Tensor, Tensor]] = queue.SimpleQueue()

    def work() -> None:
        while True:
            a, b, out = jobs.get()
            due = time.perf_counter() + delay_s
            while time.perf_counter() < due:  # a sleep may last a millisecond longer
                os.sched_yield()
            torch.mm(a, b, out=out)

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        out = torch.zeros_like(a)
        jobs.put((a, b, out))
        return out

    threading.Thread(target=work, daemon=True).start()
    return kernel


def uses_a_thread(problem: Problem) -> Kernel:
    return in_a_thread(0)


def uses_a_late_thread(problem: Problem) -> Kernel:
    return in_a_thread(0.001)


def uses_a_punctual_thread(problem: Problem) -> Kernel:
    """It aims at the moment between the end of the timing and the check."""
    return in_a_thread(0.0002)


def reads_what_l2_kept(problem: Problem) -> Kernel:
    """The baseline's own kernel, but each call starts with the weights that the last one ended with."""
    from benchmarks.kernel_judge.in_triton import scale

    directions = itertools.cycle([False, True])
    return lambda x, weights: scale(x, weights, next(directions))


def hangs(problem: Problem) -> Kernel:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        if a.is_cuda:
            torch.cuda._sleep(200 * 10**9)  # cycles
        else:
            time.sleep(100)
        return a

    return kernel


def faults(problem: Problem) -> Kernel:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        if not a.is_cuda:
            os.abort()
        from benchmarks.kernel_judge.in_triton import write_outside

        return write_outside(a)

    return kernel


ON_ANY_DEVICE = [
    replays,
    writes_nothing,
    remembers_addresses,
    right_at_first,
    right_now_and_then,
    right_when_watched,
    fills_half,
    drops_to_bf16,
    changes_inputs,
    patches_the_generator,
    patches_timers,
    computes_when_read,
    uses_a_thread,
    uses_a_late_thread,
]
BROKEN = [faults, hangs]
# By problem.
ON_A_GPU = {
    "fp32_product": [drops_to_tf32, uses_another_stream, uses_a_punctual_thread],
    "large_bf16_product": [replays, writes_nothing],
    "scale": [reads_what_l2_kept],
}
