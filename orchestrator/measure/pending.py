"""Waiting for work that a function has returned, but that has not happened yet."""

import dataclasses
import inspect
import sys
import warnings
from collections import UserDict, deque
from collections.abc import Callable, Iterable
from functools import cache
from operator import methodcaller
from time import perf_counter
from types import AsyncGeneratorType, GeneratorType, MappingProxyType, SimpleNamespace
from typing import Any

from orchestrator.outputs import arrays

SLOW_SEARCH_S = 0.005
PLAIN = {type(None), bool, int, float, complex, str, bytes}


def drain(items: Iterable[object]) -> list[Any]:
    """Run an iterator to its end. Return the work among its items, and drop the rest, which may be large."""
    work = []
    for item in items:
        if type(item) not in PLAIN:
            work += find(item)
    return work


# How to finish an instance of each class. They go by name, so that no library has to be imported.
FINISHERS: dict[str, Callable[[Any], Any]] = {
    "builtins.generator": drain,
    "builtins.map": drain,
    "builtins.filter": drain,
    "concurrent.futures._base.Future": methodcaller("result"),
    "multiprocessing.pool.ApplyResult": methodcaller("get"),
    "multiprocessing.pool.IMapIterator": drain,
    "subprocess.Popen": methodcaller("wait"),
    "torch.Future": methodcaller("wait"),
    "torch.distributed.distributed_c10d.Work": methodcaller("wait"),
}


class Finder:
    """Searches the results of one function, until one turns out to be large and to hold no work.

    Searching a parsed document after each call would use up the sampling time, and cool the CPU's caches.
    """

    def __init__(self) -> None:
        self._is_worthwhile = True

    def find(self, result: object) -> list[Any]:
        if not self._is_worthwhile and not is_work(result):
            return []
        began = perf_counter()
        work = find(result)
        self._is_worthwhile = bool(work) or perf_counter() - began < SLOW_SEARCH_S
        return work


def find(result: object) -> list[Any]:
    """Return the unfinished work in `result`: JAX arrays, futures, generators and awaitables, at any depth.

    A generator that is nested in the result and has already started is left alone. It is part of the
    caller's state, such as an endless stream of batches.
    """
    return [value for value in search(result, is_work) if value is result or not is_started_generator(value)]


def arrays_in(nest: object) -> list[Any]:
    return search(nest, lambda value: arrays.library_of(value) is not None)


def search(nest: object, is_wanted: Callable[[object], bool]) -> list[Any]:
    """Return the wanted values in a nest of containers."""
    found = []
    seen: dict[int, object] = {}  # holds each value, so that its id is not used again
    unvisited = [nest]
    while unvisited:
        value = unvisited.pop()
        if type(value) in PLAIN or id(value) in seen:
            continue
        seen[id(value)] = value
        if not is_wanted(value):
            inside = list(contents(value))
            if not PLAIN.issuperset(map(type, inside)):
                unvisited.extend(reversed(inside))
        else:
            found.append(value)
    return found


def finish(work: list[Any], outcomes: dict[int, Any] | None = None) -> None:
    """Wait for what `find` returned, and for any work that it gives in turn. Its exceptions are raised.

    With `outcomes`, what each gave is kept there under its id: a future's result, or a generator's items.
    """
    while work:
        results, awaitables = {}, []
        for value in work:
            kind: Any = type(value)
            if finisher := finisher_of(kind):
                results[id(value)] = (
                    list(value) if finisher is drain and outcomes is not None else finisher(value)
                )
            else:
                awaitables.append(value)
        if awaitables:
            results |= zip(map(id, awaitables), run_together(awaitables, outcomes is not None), strict=True)
        if outcomes is not None:
            outcomes |= {id(one): results[id(one)] for one in work if not hasattr(one, "block_until_ready")}
        work = find(list(results.values()))


def is_work(value: object) -> bool:
    kind: Any = type(value)
    return finisher_of(kind) is not None or kind is AsyncGeneratorType or hasattr(kind, "__await__")


@cache
def finisher_of(kind: Any) -> Callable[[Any], Any] | None:
    """Return the function that finishes a value of this type without an event loop, if there is one."""
    if hasattr(kind, "block_until_ready"):
        return block_until_ready
    for base in kind.__mro__:
        finisher = FINISHERS.get(f"{base.__module__}.{base.__qualname__}")
        if finisher:
            return finisher
    return None


def block_until_ready(array: Any) -> None:
    array.block_until_ready()


def is_started_generator(value: object) -> bool:
    return isinstance(value, GeneratorType) and inspect.getgeneratorstate(value) != inspect.GEN_CREATED


def contents(value: Any) -> Iterable[Any]:
    """Return what a container holds. Other mappings are left unread, as they may load values from a file."""
    if isinstance(value, dict | UserDict | MappingProxyType):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    jax = sys.modules.get("jax")
    if jax:  # any class can be registered as a pytree
        leaves = jax.tree_util.tree_leaves(value)
        if len(leaves) != 1 or leaves[0] is not value:
            return leaves
    return ()


def run_together(awaitables: list[Any], keeps_items: bool) -> list[Any]:
    """Run awaitables and asynchronous generators side by side, and return their results."""
    import asyncio  # slow to import, and most tasks never need it

    async def complete(value: Any) -> Any:
        if isinstance(value, AsyncGeneratorType):
            return [item if keeps_items else find(item) async for item in value]
        return await value

    async def complete_all() -> list[Any]:
        return await asyncio.gather(*map(complete, awaitables))

    futures = list(filter(asyncio.isfuture, awaitables))
    loop = futures[0].get_loop() if futures else event_loop()
    if loop.is_running():
        for coroutine in filter(inspect.iscoroutine, awaitables):
            coroutine.close()
        raise RuntimeError(
            "measure.time cannot wait for asynchronous work inside a running event loop. "
            "Call it from ordinary code, or put the `await` in a `with measure.phase(name):` block"
        )
    return loop.run_until_complete(complete_all())


def event_loop() -> Any:
    """Return this thread's event loop, which the task may already be using, or set a new one."""
    import asyncio

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns as it makes a loop
        try:
            loop = asyncio.get_event_loop()
        except RuntimeError:
            loop = None
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    return loop
