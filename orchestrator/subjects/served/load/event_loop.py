"""An event loop for taking times: it wakes when it should, and notes when it could not."""

import asyncio
import gc
import resource
import select
import selectors
import time
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from orchestrator.subjects.served.load.request import Traffic

CHECK_EVERY_S = 0.01
Result = TypeVar("Result")


class PunctualSelector(selectors.DefaultSelector):
    """Sleeps to the microsecond. epoll alone rounds up to a millisecond, which would count as latency."""

    idle_s = 0.0  # how long it has slept

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if ready or timeout == 0:
            return ready
        began = time.monotonic()
        select.select([self], [], [], timeout)
        self.idle_s += time.monotonic() - began
        return super().select(0)


class Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = PunctualSelector()
        super().__init__(self.selector)


def complete(work: Coroutine[Any, Any, Result]) -> Result:
    """Run `work` in a loop of its own, with room for many connections and without long collector pauses."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own "unlimited"
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.freeze()
    try:
        with closing(Loop()) as loop:
            return loop.run_until_complete(work)
    finally:
        gc.unfreeze()


@contextmanager
def watching_strain(traffic: Traffic) -> Iterator[None]:
    """Note in `traffic` how busy the client is, and how late it wakes, during the `with` block."""
    loop = asyncio.get_running_loop()
    assert isinstance(loop, Loop)

    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        traffic.delays_s.append(loop.time() - timer.when())
        timer = loop.call_later(CHECK_EVERY_S, check)

    timer = loop.call_later(CHECK_EVERY_S, check)
    began, idle_before = time.monotonic(), loop.selector.idle_s
    try:
        yield
    finally:
        timer.cancel()
        traffic.busy_share = 1 - (loop.selector.idle_s - idle_before) / (time.monotonic() - began)
