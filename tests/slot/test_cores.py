"""Choosing cores, on made-up machines, and what NVML says of their GPUs."""

import os
import random
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pynvml
import pytest

from orchestrator.slot import cores, gpus, topology
from orchestrator.slot.telemetry import Telemetry


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes a sysfs for cores with these lists of siblings."""
    monkeypatch.setattr(topology, "SYSFS", tmp_path / "sys")
    monkeypatch.setattr(topology, "PROC_STAT", tmp_path / "stat")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cores, "LOOK_S", 0.001)
    monkeypatch.setattr(cores, "WAIT_FOR_CORES_S", 0)

    def make(*families, cpuset=None, files=None):
        for family in families:
            for cpu in family:
                folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
                folder.mkdir(parents=True)
                is_range = family[-1] - family[0] == 1
                (folder / "thread_siblings_list").write_text(",-"[is_range].join(map(str, family)) + "\n")
        for name, text in (files or {}).items():
            file = tmp_path / "sys/fs/cgroup" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
        allowed = cpuset or {cpu for family in families for cpu in family}
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: allowed)

    return make


def claim(count, near=(), on_wait=lambda: None):
    return cores.CoreAllocator([near] if near else [], [], threading.Event()).claim(count, on_wait)


@pytest.mark.parametrize("families", [[(0, 4), (1, 5), (2, 6), (3, 7)], [(0, 1), (2, 3), (4, 5), (6, 7)]])
def test_no_two_cores_of_any_trials_are_siblings(machine, families):
    machine(*families)
    with claim(2) as first, claim(2) as second, claim(1) as third:
        given = first.cpus + second.cpus
        assert [len(set(family) & set(given)) for family in families] == [1, 1, 1, 1]
        assert sorted(first.watched + second.watched) == list(range(8))
        assert (third.cpus, third.exclusive) == (None, False)
        assert "no cores of its own" in third.warnings[0]
    assert topology.cpus_per_core() == 2


def test_asking_for_more_than_the_real_cores_gives_hyperthreads_and_says_so(machine):
    machine((0, 2), (1, 3))
    with claim(3) as pinning:
        assert pinning.cpus == [0, 1, 2]
        assert "hyperthreads" in pinning.warnings[0]


def test_what_can_never_be_free_is_not_waited_for(machine, monkeypatch):
    machine((0,), (1,))
    monkeypatch.setattr(cores, "WAIT_FOR_CORES_S", 600)
    with claim(3, on_wait=pytest.fail) as pinning:
        assert not pinning.exclusive


def test_a_trial_waits_for_cores_and_is_served_before_their_last_holder(machine, monkeypatch):
    machine((0,))
    monkeypatch.setattr(cores, "WAIT_FOR_CORES_S", 60)
    waiting, served = threading.Event(), []

    def waiter():
        with claim(1, on_wait=waiting.set) as pinning:
            served.append(("waiter", pinning.cpus))

    with ThreadPoolExecutor(1) as thread:
        with claim(1):
            done = thread.submit(waiter)
            assert waiting.wait(30)
        with claim(1) as pinning:
            served.append(("holder", pinning.cpus))
        done.result()
    assert served == [("waiter", [0]), ("holder", [0])]


def test_a_cpuset_limits_the_cores_and_the_count(machine):
    machine((0, 4), (1, 5), (2, 6), (3, 7), cpuset={2, 5})
    with claim(2) as pinning:
        assert (pinning.cpus, sorted(pinning.watched)) == ([2, 5], [1, 2, 5, 6])
    assert (topology.cpu_count(), topology.cpus_per_core()) == (2, 1)


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_a_quota_limits_the_count(machine, files, count):
    machine((0,), (1,), (2,), (3,), files=files)
    assert topology.cpu_count() == count


def test_a_gpus_trial_stays_on_its_numa_node(machine):
    machine((0,), (1,), (2,), (3,))
    with claim(None, near={2, 3}) as shared, claim(1, near={2, 3}) as near, claim(2, near={2, 3}) as split:
        assert (shared.cpus, shared.exclusive) == ([2, 3], False)
        assert (near.cpus, near.warnings) == ([2], [])
        assert split.cpus == [0, 3]
        assert "NUMA" in split.warnings[0]
    for near in ({0, 1, 2, 3}, {8, 9}):  # one node; a node outside the cpuset
        with claim(None, near) as pinning:
            assert pinning.cpus is None


def test_a_core_whose_sibling_another_container_uses_is_avoided(machine, monkeypatch):
    machine((0, 2), (1, 3))
    seconds, used = dict.fromkeys(range(4), 0.0), [2]

    def busy_seconds():
        seconds[used[0]] += 1
        return dict(seconds)

    monkeypatch.setattr(topology, "busy_seconds", busy_seconds)
    allocator = cores.CoreAllocator([], [], threading.Event())
    with allocator.claim(1, pytest.fail) as before:
        used[0] = 1
    allocator.look_again()
    with allocator.claim(1, pytest.fail) as after:
        assert (before.cpus, after.cpus) == ([1], [0])


def test_pods_that_start_together_do_not_all_take_the_first_core(machine, monkeypatch):
    machine(*((cpu,) for cpu in range(64)), files={"cpu.max": "400000 100000"})
    seeded = random.Random(0)
    monkeypatch.setattr(random, "SystemRandom", lambda: seeded)
    chosen = set()
    for _ in range(8):
        with claim(1) as pinning:
            chosen.update(pinning.cpus)
    assert len(chosen) >= 6


@pytest.mark.parametrize("seed", range(5))
def test_held_cores_never_overlap(machine, seed):
    machine(*((cpu, cpu + 8) for cpu in range(8)))
    rng, taken = random.Random(seed), []
    with ExitStack() as held:
        for count in (rng.randint(1, 4) for _ in range(6)):
            pinning = held.enter_context(claim(count, near=set(rng.sample(range(8), 4))))
            assert pinning.exclusive == (len(taken) // 2 + count <= 8)
            taken += pinning.watched * pinning.exclusive
    assert len(taken) == len(set(taken))


SOCKETS = [set(range(32)), set(range(32, 64))]


@pytest.fixture
def server(machine, monkeypatch):
    """Makes two sockets of 32 cores. Each has four GPUs, in pairs behind PCIe switches."""

    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def ancestor(one, other):
        if one.index // 2 == other.index // 2:
            return pynvml.NVML_TOPOLOGY_SINGLE
        return (
            pynvml.NVML_TOPOLOGY_NODE if one.index // 4 == other.index // 4 else pynvml.NVML_TOPOLOGY_SYSTEM
        )

    def make(cpuset=None, **answers):
        machine(*((cpu,) for cpu in range(64)), cpuset=cpuset)
        for name in dir(pynvml):
            if name.startswith(("nvmlDevice", "nvmlSystem")):
                monkeypatch.setattr(pynvml, name, unsupported)
        usual = {
            "Count": lambda: 8,
            "HandleByIndex": lambda index: SimpleNamespace(index=index),
            "UUID": lambda gpu: f"GPU-{gpu.index}",
            "CpuAffinity": lambda gpu, words: [sum(1 << cpu for cpu in SOCKETS[gpu.index // 4])],
            "PciInfo": lambda gpu: SimpleNamespace(busId=f"bus {gpu.index}"),
            "TopologyCommonAncestor": ancestor,
            "ComputeRunningProcesses": lambda gpu: [],
        }
        for name, answer in (usual | answers).items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
        return gpus.on_this_machine()

    return make


def allocator_of(own):
    near, near_any = ([gpu.near_cpus() for gpu in some] for some in (own, gpus.on_this_machine()))
    return cores.CoreAllocator(near, near_any, threading.Event())


@pytest.mark.parametrize("order", [range(8), [7, 0, 6, 1, 5, 2, 4, 3]])
@pytest.mark.parametrize("cpus", [None, 1, 4, 8])
def test_each_rank_runs_on_its_own_gpus_socket(server, order, cpus):
    eight, ranks = server(), 8
    with allocator_of([eight[index] for index in order]).claim(cpus and cpus * ranks, pytest.fail) as pinning:
        given = pinning.of_ranks(ranks)
    assert all(set(own) <= SOCKETS[index // 4] for own, index in zip(given, order, strict=True))
    assert [len(own) for own in given] == [cpus or 32] * ranks and not pinning.warnings
    assert not cpus or len({cpu for own in given for cpu in own}) == cpus * ranks


def test_a_rank_with_several_gpus_runs_on_their_socket(server):
    with allocator_of(server()).claim(6, pytest.fail) as pinning:
        assert pinning.of_ranks(2) == [[0, 1, 2], [32, 33, 34]]


@pytest.mark.parametrize(
    ("cpuset", "count"), [(range(30, 62), 32), (range(2, 64), 30), (range(32, 48), 16), (range(64), 32)]
)
def test_every_gpus_trials_get_equally_many_cpus(server, cpuset, count):
    for gpu in server(set(cpuset)):
        with allocator_of([gpu]).claim(None, pytest.fail) as pinning:
            assert len(pinning.cpus or cpuset) == count


def test_sets_of_gpus_have_equal_links_only_if_they_are_joined_alike(server):
    eight = server()
    assert gpus.links(eight[:1]) is None
    assert gpus.links(eight[:2]) == gpus.links(eight[6:]) == "a PCIe switch"
    assert len({gpus.links(eight[first : first + 2]) for first in (0, 1, 3)}) == 3
    assert gpus.links(eight[:4]) == gpus.links(eight[4:]) != gpus.links(eight[2:6])


def test_behind_an_nvswitch_all_gpus_are_joined_alike_unless_links_are_down(server):
    eight = server(
        P2PStatus=lambda *_: pynvml.NVML_P2P_STATUS_OK,
        NvLinkState=lambda gpu, link: link < 18 and gpu.index < 7,
    )
    assert gpus.links(eight[:2]) == gpus.links(eight[3:5]) == "NVLink"
    assert gpus.links(eight[6:]) == "a PCIe switch"


def test_direct_nvlinks_are_counted(server):
    eight = server(
        P2PStatus=lambda *_: pynvml.NVML_P2P_STATUS_OK,
        NvLinkState=lambda gpu, link: link < 3,
        NvLinkRemotePciInfo=lambda gpu, link: SimpleNamespace(busId=f"bus {gpu.index ^ (2 if link else 1)}"),
    )
    assert [gpus.links([eight[0], eight[other]]) for other in (1, 2)] == ["NVLink x1", "NVLink x2"]


@pytest.mark.parametrize(
    ("answers", "busy", "is_shared"),
    [
        ({"Name": lambda gpu: "NVIDIA H100"}, 0, True),
        ({"Name": lambda gpu: "NVIDIA GB200", "NumaNodeId": lambda gpu: 2}, 0, False),
        ({"Name": lambda gpu: "NVIDIA GH200 480GB"}, 0, False),
        ({"Name": lambda gpu: "NVIDIA GH200 480GB"}, 90, True),
    ],
)
def test_memory_that_linux_keeps_on_a_gpu_is_no_neighbour(server, answers, busy, is_shared):
    eight = server(
        MemoryInfo=lambda gpu, version: SimpleNamespace(used=3 * 2**30),
        UtilizationRates=lambda gpu: SimpleNamespace(gpu=busy),
        **answers,
    )
    assert bool(Telemetry(eight[:1], {}).contamination()) == is_shared
