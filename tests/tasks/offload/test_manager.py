import random
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from tasks.offload import OffloadedTensor, OffloadManager
from tests.tasks.offload.sequences import play


def offloaded(manager, *sizes):
    return [OffloadedTensor(torch.ones(size, dtype=torch.uint8), manager) for size in sizes]


@pytest.mark.parametrize("limit", [{"max_gpu_tensors": 3}, {"max_gpu_bytes": 900}])
def test_the_statistics_are_those_of_an_lru_cache(device, asynchronous, limit):
    manager, rng = OffloadManager(**limit, asynchronous=asynchronous, device=device), random.Random(1)
    sizes = [100, 200, 300, 400, 500, 600]
    tensors = offloaded(manager, *sizes)
    cache, loaded, evicted, stored = OrderedDict(), [], [], []
    for _ in range(300):
        index, writes = rng.randrange(6), rng.random() < 0.3
        tensors[index].add_(1) if writes else tensors[index].sum()
        if index not in cache:
            loaded.append(sizes[index])
        cache[index] = cache.pop(index, False) or writes
        while len(cache) > limit.get("max_gpu_tensors", 9) or (
            sum(sizes[i] for i in cache) > limit.get("max_gpu_bytes", 9999)
        ):
            victim, dirty = cache.popitem(last=False)
            evicted.append(victim)
            stored += [sizes[victim]] * dirty
        assert {i for i, tensor in enumerate(tensors) if tensor.resident} == set(cache)
    stats = manager.stats()
    assert (stats.dispatches, stats.hits, stats.misses) == (300, 300 - len(loaded), len(loaded))
    assert (stats.loads, stats.evictions, stats.write_backs) == (len(loaded), len(evicted), len(stored))
    assert (stats.bytes_loaded, stats.bytes_stored) == (sum(loaded), sum(stored))
    assert (stats.gpu_tensors, stats.gpu_bytes) == (len(cache), sum(sizes[i] for i in cache))
    assert stats.load_ms > 0 and stats.store_ms > 0 and stats.overflows == 0
    assert stats.peak_gpu_tensors == 3 or stats.peak_gpu_bytes == 900
    manager.reset_stats()
    stats = manager.stats()
    assert (stats.loads, stats.load_ms, stats.peak_gpu_bytes) == (0, 0, stats.gpu_bytes)


def test_prefetching_keeps_ahead_of_use_within_the_limit(device):
    manager = OffloadManager(2, device=device)
    tensors = offloaded(manager, *[8] * 5)
    manager.prefetch(*tensors)
    assert [tensor.resident for tensor in tensors] == [True, True, False, False, False]
    assert [tensor.sum().item() for tensor in tensors] == [8] * 5
    stats = manager.stats()
    assert (stats.prefetches, stats.hits, stats.misses, stats.peak_gpu_tensors) == (5, 5, 0, 2)


def test_an_operation_too_large_for_the_pool_runs_and_is_counted(device):
    manager = OffloadManager(1, device=device)
    assert torch.cat(offloaded(manager, 1, 2, 3)).sum() == 6
    assert (manager.stats().overflows, manager.stats().peak_gpu_tensors) == (1, 3)


def test_a_failed_operation_leaves_the_pool_within_its_limit(device):
    manager = OffloadManager(1, device=device)
    first, second = offloaded(manager, 2, 3)
    with pytest.raises(RuntimeError, match="must match"):
        first + second
    assert manager.stats().gpu_tensors == 1


def test_a_deleted_tensor_leaves_the_pool_once_its_views_are_gone(device):
    manager = OffloadManager(4, device=device)
    view = offloaded(manager, 10)[0].add_(1).data[2:]
    assert manager.stats().gpu_bytes == 10
    del view
    assert (manager.stats().gpu_bytes, manager.stats().write_backs) == (0, 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_weight_larger_than_the_pool_is_used_in_slices(device, asynchronous, mode):
    manager = OffloadManager(max_gpu_bytes=4096, asynchronous=asynchronous, device=device)
    plain, bias = torch.randn(301, 16, device=device), torch.randn(301, device=device)
    weight, inputs = OffloadedTensor(plain, manager), torch.randn(2, 5, 16, device=device)
    indices = torch.tensor([[3, 300, 3]], device=device)
    for _ in range(2):
        manager.reset_stats()
        with mode():
            assert torch.equal(functional.embedding(indices, weight), plain[indices])
            assert manager.stats().bytes_loaded == 3 * 16 * 4
            for extra in (None, bias):
                expected = functional.linear(inputs, plain, extra)
                torch.testing.assert_close(functional.linear(inputs, weight, extra), expected)
        assert manager.stats().peak_gpu_bytes <= 4096
        weight[300:].mul_(2), plain[300:].mul_(2)  # the slices that are still in the pool are now out of date


def test_threads_lose_no_write_and_no_count(device, asynchronous):
    manager = OffloadManager(2, asynchronous=asynchronous, device=device)
    tensors = [OffloadedTensor(torch.zeros(20_000), manager) for _ in range(5)]

    def work(seed):
        rng = random.Random(seed)
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for step in range(200):
                tensors[step % 5].add_(1)
                rng.choice([manager.prefetch, manager.evict])(rng.choice(tensors))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    stats = manager.stats()
    assert stats.dispatches == stats.hits + stats.misses == 800 and stats.peak_gpu_tensors <= 2
    assert stats.loads == stats.misses + stats.prefetches == stats.evictions + stats.gpu_tensors
    assert all(set(tensor.tolist()) == {160} for tensor in tensors)


def test_1000_random_sequences_give_the_same_results_plain_blocking_and_asynchronous(device):
    start = torch.randn(4, 8, 4096 if device == "cuda" else 4, device=device)
    for seed in range(1000):
        plain, blocking, overlapped = (play(seed, start, way) for way in (None, False, True))
        assert torch.equal(blocking, plain) and torch.equal(overlapped, plain), seed


def test_eviction_frees_gpu_memory(gpu, asynchronous):
    manager, size = OffloadManager(2, asynchronous=asynchronous), 32 * 2**20
    before = torch.cuda.memory_allocated()
    tensors = offloaded(manager, *[size] * 6)
    views = [tensor[5:] for tensor in tensors]
    assert torch.cuda.memory_allocated() == before and tensors[0].block.host.is_pinned()
    torch.cuda.reset_peak_memory_stats()
    for view in views:
        view.add_(1)
    assert torch.cuda.max_memory_allocated() - before == 2 * size
    manager.evict()
    assert torch.cuda.memory_allocated() == before
    assert tensors[0][3:7].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "needs a limit"),
        ({"max_gpu_tensors": 0}, "max_gpu_tensors must be"),
        ({"max_gpu_bytes": "1GB"}, "max_gpu_bytes must be"),
        ({"max_gpu_tensors": 1, "device": "cuda:99"}, "no device cuda:99"),
        ({"max_gpu_tensors": 1, "device": "meta"}, "not on 'meta'"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ValueError, match=words):
        OffloadManager(**arguments)


def test_only_its_own_tensors_can_be_prefetched():
    with pytest.raises(ValueError, match="not an OffloadedTensor of this manager"):
        OffloadManager(1).prefetch(*offloaded(OffloadManager(1), 1))
