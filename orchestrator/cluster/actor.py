"""The slot actor: a Tune trainable that Ray pins to GPUs and reuses. It never touches CUDA."""

import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import ray

from orchestrator.cluster.inventory import Assignment, bundle
from orchestrator.cluster.partner import start_partners
from orchestrator.cluster.quick_imports import import_tune
from orchestrator.cluster.settings_ref import SettingsRef
from orchestrator.model.needs import Resources
from orchestrator.model.trial import Activity
from orchestrator.slot.events import Event, Refusal, in_parts
from orchestrator.slot.settings import BlockRequest
from orchestrator.slot.slot import Slot

import_tune()
from ray import tune  # noqa: E402

HEARTBEAT_S, PROGRESS_S = 5.0, 0.5


class SlotActor(tune.Trainable):
    """Each step gives the driver one event. The next trial starts only with the next step, and so only once
    the last one is on disk."""

    settings_ref: SettingsRef  # each sweep sets it, in a subclass

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        block_request: BlockRequest = config["block_request"]
        parts = zip(block_request.reserved.on_nodes(), block_request.ray_cpus, strict=True)
        bundles = [bundle(part, cpus) for part, cpus in parts]
        return tune.PlacementGroupFactory(bundles, "STRICT_SPREAD" if len(bundles) > 1 else "PACK")

    def setup(self, config: dict[str, Any]) -> None:
        self._settings, self._assigned = self.settings_ref.open(), Assignment()
        self._partners = start_partners(self._settings)
        self._place = " + ".join([self._assigned.name, *(partner.name() for partner in self._partners)])
        self._open_slot(config["block_request"].reserved)
        self._thread = ThreadPoolExecutor(1)
        self.reset_config(config)

    def _open_slot(self, reserved: Resources) -> None:
        self._threads = self._assigned.threads(reserved)
        address = ray.util.get_node_ip_address() if self._partners else "127.0.0.1"
        self._slot = Slot(self._settings, self._assigned.visible, self._threads, self._partners, address)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        reserved = new_config["block_request"].reserved
        if (
            self._assigned.threads(reserved) != self._threads
        ):  # the same hardware can be divided in several ways
            self._slot.close()
            self._open_slot(reserved)
        self._events: Generator[Event] = in_parts(self._slot.run(new_config["block_request"], self._place))
        self._next: Future[Event | None] | None = None
        self._parked = False
        self._reported: Activity | None = None
        return True

    def step(self) -> dict[str, Any]:
        if self._parked:  # it holds on to its GPUs, so that Ray gives them to nothing else
            time.sleep(1)
            return {"place": self._place}
        self._next = self._next or self._thread.submit(self._advance)
        until = time.monotonic() + HEARTBEAT_S
        while not wait([self._next], PROGRESS_S).done:
            if (activity := self._slot.activity()) != self._reported or time.monotonic() > until:
                self._reported = activity
                return {"place": self._place, "activity": activity}
        event, self._next, self._reported = self._next.result(), None, None
        self._parked = isinstance(event, Refusal)
        return {"place": self._place, "event": event, "done": event is None}

    def extend(self, more: BlockRequest) -> None:
        """The driver calls this between two steps, in answer to `FreeLanes`."""
        self._slot.extend(more)

    def end_in(self, left_s: float) -> None:
        """The driver calls this between two steps, in answer to a heartbeat."""
        self._slot.end_in(left_s)

    def _advance(self) -> Event | None:
        try:
            return next(self._events, None)
        except OSError as error:  # such as a full disk on this machine, which is no fault of the config
            return Refusal(self._place, str(error))

    def cleanup(self) -> None:
        self._slot.stop.set()
        for partner in self._partners:
            partner.kill()
        self._thread.shutdown()
        self._slot.close()
