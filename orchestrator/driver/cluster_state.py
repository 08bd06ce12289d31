"""The driver's view of the cluster: what there is, which blocks have it, and whether to go on waiting."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.capacity import Capacity, reserve
from orchestrator.model.needs import Resources
from orchestrator.model.trial import Block

REFRESH_S = 2.0
EXPLAIN_AFTER_S = 15.0
SLOWEST_START_S = 120.0  # of a slot on a private Ray, where nothing else can hold the hardware
ABSENT_NODES_S = 900.0  # how long to wait for machines that no autoscaler will replace
MOST_AHEAD = 64  # blocks that may wait for nodes that do not exist yet


@dataclass
class Assignment:
    """A block that has been handed to Tune, and has not ended."""

    block: Block
    started: bool = False
    parked_at: str | None = None  # a closed place, which it holds so that Ray gives it to no other block
    done: int = 0  # how many of its trials have ended
    gives_way: bool = False  # its slot is being ended, for another sweep's sake
    could_start: float = field(default_factory=time.monotonic)  # the last time that hardware came free for it


class ClusterState:
    def __init__(
        self,
        inventory: Callable[[], Capacity],
        notice: Callable[[str], None],
        max_parallel: int | None = None,
        is_private: bool = False,
        exchange: Callable[[str], list[str]] = lambda ours: [],
    ) -> None:
        """`exchange` publishes this sweep's claim on the cluster, and returns those of other sweeps."""
        self.max_parallel, self._is_private, self.exchange = max_parallel, is_private, exchange
        self.assignments: dict[str, Assignment] = {}
        self.reserved: dict[Resources, Resources] = {}
        self.capacity = inventory()
        self._inventory, self._notice = inventory, notice
        self._holding: Counter[Resources] = Counter()
        self._refreshed = self._last_busy = time.monotonic()
        self._explained = False

    def reserve(self, demands: Collection[Resources], earlier_gpu: str | None) -> None:
        """Decide what trials hold. While expected machines could change that, wait for them."""
        deadline, told = time.monotonic() + ABSENT_NODES_S, False
        while True:
            waiting = self.capacity.joining and time.monotonic() < deadline
            try:
                self.reserved = reserve(demands, self.capacity, earlier_gpu)
                if not waiting or all(
                    held.gpus == resources.gpus for resources, held in self.reserved.items()
                ):
                    return
            except BadInput:
                if not waiting:
                    raise
            if not told:
                self._notice(
                    f"Waiting for {self.capacity.joining} more of the cluster file's machines to join."
                )
            told = True
            time.sleep(REFRESH_S)
            self.capacity = self._inventory()

    def slots(self, resources: Resources) -> int:
        slots = self.capacity.slots(self.reserved[resources])
        return min(slots, self.max_parallel or slots)

    def active(self) -> int:
        """Return how many blocks are running, or about to."""
        return sum(not assignment.parked_at for assignment in self.assignments.values())

    def places(self, resources: Resources) -> int:
        return self.capacity.places(self.reserved[resources])

    def has_room(self, resources: Resources) -> bool:
        """Return whether the assigned blocks leave any of the hardware that these resources need.

        Blocks are held back until then, so that each is planned from the latest results. On an autoscaling
        cluster some wait in Ray's queue, since that is what makes it grow.
        """
        if self.max_parallel and self.active() >= self.max_parallel:
            return False
        ours = self.reserved[resources]

        def share(held: Resources) -> float:
            return 1 / max(1, min(self.capacity.possible(held), self.capacity.slots(held) + MOST_AHEAD))

        rivals = (held for held in self._holding if (held.kind == ours.kind))
        return sum(self._holding[held] * share(held) for held in rivals) < 1 - 1e-9

    def assign(self, block: Block) -> None:
        self.assignments[block.id] = Assignment(block)
        self._holding[self.reserved[block.resources]] += 1

    def remove(self, block: str) -> Assignment:
        assignment = self.assignments.pop(block)
        self._holding[self.reserved[assignment.block.resources]] -= 1
        for other in self.assignments.values():
            if not other.started:
                other.could_start = time.monotonic()
        return assignment

    def idle_s(self) -> float:
        """Return for how long no block has been running. This also keeps the capacity current."""
        now = time.monotonic()
        if now - self._refreshed > REFRESH_S:
            self.capacity, self._refreshed = self._inventory(), now
        if any(assignment.started and not assignment.parked_at for assignment in self.assignments.values()):
            self._last_busy, self._explained = now, False
        return now - self._last_busy

    def explain_wait(self, idle_s: float) -> None:
        """Tell the user once why nothing runs. Raise `SweepStopped` if the hardware is gone for good."""
        waiting = next(
            (assignment for assignment in self.assignments.values() if not assignment.started), None
        )
        if not waiting or idle_s < EXPLAIN_AFTER_S:
            return
        held = self.reserved[waiting.block.resources]
        if not self.capacity.possible(held) and idle_s > ABSENT_NODES_S:
            raise SweepStopped(f"no node with {held} is left; the cluster has {self.capacity}")
        is_starting = self._is_private and self.capacity.slots(held)
        if not self._explained and not (is_starting and idle_s < SLOWEST_START_S):
            self._explained = True
            if is_starting:
                self._notice(f"Ray has not started a slot in {idle_s:.0f} s. --verbose shows its messages.")
            elif self.capacity.slots(held):
                self._notice(f"Waiting for {held}: Ray has not freed or started them yet (see `ray status`).")
            elif self.capacity.possible(held):
                self._notice(f"Waiting for the autoscaler to add a node with {held} (see `ray status`).")
            else:
                self._notice(f"Waiting for a node with {held} to come back; the cluster has {self.capacity}.")
