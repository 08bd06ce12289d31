"""Work that a timed function returns unfinished. A sleep never ends early, so lower bounds are safe."""

import asyncio
import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from types import MappingProxyType, SimpleNamespace

import pytest

from orchestrator import measure
from orchestrator.measure import pending

NAP_S = 0.01


class Array:
    """Finishes as a JAX array does."""

    def block_until_ready(self):
        time.sleep(NAP_S)
        return self


@dataclass
class Output:
    logits: object


def stream():
    yield 1
    time.sleep(NAP_S)


async def async_stream():
    yield 1
    await asyncio.sleep(NAP_S)


async def gives_array():
    return {"logits": Array()}


def circular():
    nest = [Array()]
    nest.append(nest)
    return nest


def timed(fn):
    return measure.time(fn, warmup=1, samples=3)


CASES = {
    "array": Array,
    "nest": lambda: {"a": [1, (Output(SimpleNamespace(b=MappingProxyType({"c": Array()}))),)]},
    "circular": circular,
    "coroutine": lambda: asyncio.sleep(NAP_S),
    "coroutines": lambda: [asyncio.sleep(0), asyncio.sleep(NAP_S)],
    "asyncio future": lambda: pending.event_loop().create_task(asyncio.sleep(NAP_S)),
    "work in a coroutine's result": gives_array,
    "generator": stream,
    "nested generator": lambda: {"tokens": stream()},
    "generator of arrays": lambda: (Array() for _ in range(1)),
    "async generator": async_stream,
    "map": lambda: map(time.sleep, [NAP_S]),
    "process": lambda: subprocess.Popen(["sleep", str(NAP_S)]),
}


@pytest.mark.parametrize("case", CASES)
def test_returned_work_is_waited_for(case):
    assert timed(CASES[case]) >= 0.9e3 * NAP_S


def test_futures_of_pools_are_waited_for():
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        assert timed(lambda: executor.submit(time.sleep, NAP_S)) >= 1e3 * NAP_S
        assert timed(lambda: pool.map_async(time.sleep, [NAP_S])) >= 1e3 * NAP_S
        assert timed(lambda: pool.imap(time.sleep, [NAP_S])) >= 1e3 * NAP_S


def test_torchs_futures_are_work_and_its_tensors_are_not():
    torch = pytest.importorskip("torch")
    future = torch.futures.Future()
    assert pending.find([future, torch.ones(2)]) == [future]
    assert pending.finisher_of(torch.distributed.Work)


def test_coroutines_run_side_by_side_on_the_tasks_own_loop():
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loops = set()

    def pair():
        ready = asyncio.Event()

        async def release():
            loops.add(asyncio.get_running_loop())
            ready.set()

        return [asyncio.wait_for(ready.wait(), 10), release()]

    timed(pair)
    loop.close()
    assert loops == {loop}


def test_a_failure_of_the_work_is_raised():
    async def fails():
        raise KeyError("lost")

    with pytest.raises(KeyError, match="lost"):
        timed(fails)


def test_inside_a_running_loop_it_refuses():
    async def main():
        timed(lambda: asyncio.sleep(NAP_S))

    with pytest.raises(RuntimeError, match="inside a running event loop"):
        asyncio.run(main())


def test_a_result_that_is_slow_to_search_and_holds_no_work_is_not_searched_again():
    searches = []

    class Document(dict):
        def values(self):
            searches.append(time.sleep(2 * pending.SLOW_SEARCH_S))
            return []

    measure.time(Document, warmup=0, samples=5)
    assert len(searches) == 1


def test_a_stream_in_the_callers_state_is_not_consumed():
    batches = (number for number in itertools.islice(itertools.count(), 100))
    timed(lambda: {"batch": next(batches), "rest": batches})
    assert next(batches) == 4
