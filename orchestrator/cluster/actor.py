"""The slot actor: a Tune trainable that Ray pins to GPUs and reuses. It never touches CUDA."""

import socket
import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import ray
from ray import tune

from orchestrator.cluster.inventory import ACCELERATOR, node_of
from orchestrator.model.needs import Resources
from orchestrator.slot import topology
from orchestrator.slot.events import Event, Refusal
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.slot import Slot

HEARTBEAT_S, PROGRESS_S = 5.0, 0.5


class SlotActor(tune.Trainable):
    """Each step gives the driver one event. The next trial starts only with the next step, and so only once
    the last one is on disk."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        resources = config["block_request"].reserved
        bundle = {"GPU": resources.gpus, "CPU": config["block_request"].ray_cpus}
        if resources.accelerator:
            bundle[ACCELERATOR + resources.accelerator] = 0.001
        return tune.PlacementGroupFactory([bundle])

    def setup(self, config: dict[str, Any], settings: SlotSettings) -> None:
        block_request: BlockRequest = config["block_request"]
        node_id = ray.get_runtime_context().get_node_id()
        self._node = node_of(next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id))
        self._settings, self._visible = settings, assigned_gpus()
        self._place = f"{socket.gethostname()} (node {node_id[:6]})"
        if self._visible:
            self._place += f" GPU {self._visible}"
        self._open_slot(block_request.reserved)
        self._thread = ThreadPoolExecutor(1)
        self.reset_config(config)

    def _open_slot(self, reserved: Resources) -> None:
        cpus = min(self._node.cpus, topology.cpu_count())  # Ray's count ignores cpusets
        threads = reserved.cpus or max(1, cpus * reserved.gpus // self._node.gpus)
        self._slot, self._cores = Slot(self._settings, self._visible, threads), reserved.cpus

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        reserved = new_config["block_request"].reserved
        if reserved.cpus != self._cores:  # with hyperthreads, two counts can both take a whole machine
            self._slot.close()
            self._open_slot(reserved)
        self._events: Generator[Event] = self._slot.run(new_config["block_request"], self._place)
        self._next: Future[Event | None] | None = None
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

    def _advance(self) -> Event | None:
        try:
            return next(self._events, None)
        except OSError as error:  # such as a full disk on this machine, which is no fault of the config
            return Refusal(self._place, str(error))

    def cleanup(self) -> None:
        self._slot.stop.set()
        self._thread.shutdown()
        self._slot.close()


def assigned_gpus() -> str:
    """Return this actor's GPUs, as a value for CUDA_VISIBLE_DEVICES.

    Ray does not set that variable under RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES.
    """
    ids = map(str, ray.get_gpu_ids())
    return ",".join(sorted(ids, key=lambda name: (len(name), name)))
