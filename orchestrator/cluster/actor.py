"""The slot actor: a Tune trainable that Ray pins to GPUs and reuses. It never touches CUDA."""

import os
import socket
import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import ray
from ray import tune

from orchestrator.cluster.inventory import ACCELERATOR, node_of
from orchestrator.slot.events import Finished, Refusal
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.slot import Slot

HEARTBEAT_S, PROGRESS_S = 5.0, 0.5


class SlotActor(tune.Trainable):
    """Each step gives the driver one event. The next trial starts only with the next step, and so only once
    the last one is on disk."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        resources = config["block_request"].reserved
        bundle = {"GPU": resources.gpus, "CPU": resources.cpus or 0}
        if resources.accelerator:
            bundle[ACCELERATOR + resources.accelerator] = 0.001
        return tune.PlacementGroupFactory([bundle])

    def setup(self, config: dict[str, Any], settings: SlotSettings) -> None:
        block_request: BlockRequest = config["block_request"]
        resources, node_id = block_request.reserved, ray.get_runtime_context().get_node_id()
        node = node_of(next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "") if resources.gpus else ""
        self._place = f"{socket.gethostname()} (node {node_id[:6]})" + (f" GPU {visible}" if visible else "")
        self._slot = Slot(
            settings, visible, threads=resources.cpus or max(1, node.cpus * resources.gpus // node.gpus)
        )
        self._thread = ThreadPoolExecutor(1)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events: Generator[Finished | Refusal] = self._slot.run(new_config["block_request"], self._place)
        self._next: Future[Finished | Refusal | None] | None = None
        self._parked = False
        return True

    def step(self) -> dict[str, Any]:
        if self._parked:  # it holds on to its GPUs, so that Ray gives them to nothing else
            time.sleep(1)
            return {"place": self._place}
        self._next = self._next or self._thread.submit(self._advance)
        until, said = time.monotonic() + HEARTBEAT_S, self._slot.progress
        while not wait([self._next], PROGRESS_S).done:
            if self._slot.progress != said or time.monotonic() > until:
                return {"place": self._place, "progress": self._slot.progress}
        event, self._next = self._next.result(), None
        self._parked = isinstance(event, Refusal)
        return {"place": self._place, "event": event, "done": event is None}

    def _advance(self) -> Finished | Refusal | None:
        try:
            return next(self._events, None)
        except OSError as error:  # such as a full disk on this machine, which is no fault of the config
            return Refusal(self._place, str(error))

    def cleanup(self) -> None:
        self._slot.stop.set()
        self._thread.shutdown()
        self._slot.close()
