"""Asking Ray what the cluster has, and what its autoscaler may add."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray

from orchestrator.cluster import compat
from orchestrator.cluster.launched import cluster_file
from orchestrator.errors import NOTHING_LOST, SweepStopped
from orchestrator.model.needs import Resources
from orchestrator.slot import topology
from orchestrator.steer.capacity import Capacity, Node

ACCELERATOR = "accelerator_type:"
UNLIMITED = 1000
FIRST_STEP = 4  # nodes to ask for where the limit is unknown; after that, as many again as there have been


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
