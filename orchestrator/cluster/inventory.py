"""Asking Ray what the cluster has, what its autoscaler may add, and what it has given this actor."""

import socket
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.cluster import compat
from orchestrator.cluster.launched import cluster_file
from orchestrator.errors import NOTHING_LOST, SweepStopped
from orchestrator.model.capacity import Capacity, Node
from orchestrator.model.needs import Resources
from orchestrator.slot import topology

ACCELERATOR = "accelerator_type:"
UNLIMITED = 1000
FIRST_STEP = 4  # nodes to ask for where the limit is unknown; after that, as many again as there have been
PATIENCE_S = 60


def node_of(resources: Mapping[str, float]) -> Node:
    model = next((name.removeprefix(ACCELERATOR) for name in resources if name.startswith(ACCELERATOR)), None)
    return Node(int(resources.get("GPU", 0)), int(resources.get("CPU", 0)), model)


def bundle(resources: Resources, cpus: int) -> dict[str, float]:
    """Return Ray's words for what a trial holds on one node."""
    wanted: dict[str, float] = {"GPU": resources.gpus, "CPU": cpus}
    if resources.accelerator:
        wanted[ACCELERATOR + resources.accelerator] = 0.001
    return wanted


class Inventory:
    def __init__(self, joined: bool) -> None:
        launched = cluster_file() if joined else {}
        self._most = worker_limits(launched)
        # Of the user's own machines, the cluster file gives only the addresses.
        provider = launched.get("provider") or {}
        listed = len(provider.get("worker_ips") or ()) if provider.get("type") == "local" else 0
        is_unlisted = joined and not self._most and provider.get("type") != "local"
        self.has_unknown_limits = is_unlisted and compat.autoscaler_report().manages_nodes
        self._expected = 1 + min(listed, launched.get("max_workers", listed))
        # Ray does not say which nodes have hyperthreads, so they are taken to be like this one.
        self._cpus_per_core = topology.cpus_per_core()
        self._own_node, self._was_gone = ray.get_runtime_context().get_node_id(), False

    def __call__(self) -> Capacity:
        nodes = ray.nodes()
        self._check_own_node(nodes)
        alive = Counter(node_of(node["Resources"]) for node in nodes if node["Alive"])
        seen = len({node["NodeManagerAddress"] for node in nodes})
        untried: Counter[Node] = Counter()
        if self.has_unknown_limits:
            self._most |= alive  # what it has removed, it can add again
            untried.update({node: max(FIRST_STEP, count) for node, count in self._most.items()})
        joining = max(0, self._expected - seen)
        return Capacity(alive, self._most - alive, joining, self._cpus_per_core, untried)

    def _check_own_node(self, nodes: list[dict[str, Any]]) -> None:
        """Raise `SweepStopped` if the driver's node is gone, through which large results arrive.

        That waits for a second look, as a signal that has ended the node may be on its way to the driver.
        """
        if self._was_gone:
            raise SweepStopped(f"Ray has ended on this machine. {NOTHING_LOST}")
        self._was_gone = not any(node["Alive"] and node["NodeID"] == self._own_node for node in nodes)


def worker_limits(config: dict[str, Any]) -> Counter[Node]:
    most: Counter[Node] = Counter()
    if (config.get("provider") or {}).get("type") != "local":
        overall = config.get("max_workers", UNLIMITED)
        for name, kind in (config.get("available_node_types") or {}).items():
            default = 0 if name == config.get("head_node_type") else overall
            most[node_of(kind.get("resources") or {})] += min(overall, kind.get("max_workers", default))
    return +most


class Assignment:
    def __init__(self) -> None:
        node_id = ray.get_runtime_context().get_node_id()
        self._node = node_of(next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id))
        self.visible = assigned_gpus()
        self.name = f"{socket.gethostname()} (node {node_id[:6]})"
        if self.visible:
            self.name += f" GPU {self.visible}"

    def threads(self, reserved: Resources) -> int:
        """Return the threads for one process: its cores, or else its GPUs' share of the node's."""
        cpus = min(self._node.cpus, topology.cpu_count())  # Ray's count ignores cpusets
        return reserved.cpus or max(1, cpus * reserved.gpus // self._node.gpus)


def assigned_gpus() -> str:
    """Return this actor's GPUs, as a value for CUDA_VISIBLE_DEVICES.

    Ray does not set that variable under RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES.
    """
    ids = map(str, ray.get_gpu_ids())
    return ",".join(sorted(ids, key=lambda name: (len(name), name)))


def on_other_nodes(function: Callable[[], Any]) -> list[tuple[str, Any]]:
    """Each node's name, with what it returned or the exception in place of that."""
    here, remote = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0, max_retries=0)(function)
    calls = {
        remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(): node
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != here
    }
    if calls:
        ray.wait(list(calls), num_returns=len(calls), timeout=PATIENCE_S)
    return [(f"{n['NodeManagerHostname']} ({n['NodeManagerAddress']})", outcome(c)) for c, n in calls.items()]


def outcome(call: Any) -> Any:
    try:
        return ray.get(call, timeout=1)
    except Exception as error:
        return error
