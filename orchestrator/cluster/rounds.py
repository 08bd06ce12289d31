"""Calling a function on a cluster's other nodes, busy or not."""

from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

PATIENCE_S = 60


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
