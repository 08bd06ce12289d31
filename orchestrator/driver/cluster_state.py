"""The driver's view of the cluster: what there is, which blocks have it, and whether to go on waiting."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.capacity import Capacity, reserve
from orchestrator.model.columns import GPU_LINKS
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.model.trial import Block, Trial, TrialSpec

REFRESH_S = 2.0
EXPLAIN_AFTER_S = 15.0
SLOWEST_START_S = 120.0  # of a slot on a private Ray, where nothing else can hold the hardware
ABSENT_NODES_S = 900.0  # how long to wait for machines that no autoscaler will replace
MOST_AHEAD = 64  # blocks that may wait for nodes that do not exist yet


@dataclass
class AssignedBlock:
    """A block that has been handed to Tune, and has not ended."""

    block: Block
    started: bool = False
    parked_at: str | None = None  # a closed place, which it holds so that Ray gives it to no other block
    ended: set[TrialSpec] = field(default_factory=set)  # or were passed over
    gives_way: bool = False  # its slot is being ended, for another sweep's sake
    could_start: float = field(default_factory=time.monotonic)  # the last time that hardware came free for it

    @property
    def done(self) -> int:
        return len(self.ended)

    @property
    def remaining(self) -> Iterator[TrialSpec]:
        return (spec for spec in self.block.specs if spec not in self.ended)

    @property
    def current(self) -> TrialSpec | None:
        """The trial that it is at."""
        return next(self.remaining, None)

    def count(self, spec: TrialSpec) -> None:
        """Take note that a trial has ended. Only screenings end in any order."""
        specs = self.block.specs
        self.ended.update([spec] if spec.is_screening else specs[: specs.index(spec) + 1])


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
        self.assignments: dict[str, AssignedBlock] = {}
        self.reserved: dict[Resources, Resources] = {}
        self.models: dict[str, str] = {}  # the hardware that this run's trials ran on, by their kind
        self.links: dict[str, str] = {}  # between the GPUs of those trials, by their layout
        self.set_aside: dict[str, str] = {}  # why, by place
        self.resting: set[str] = set()  # places that are closed for a while
        self.serialised_by: set[object] = set()  # the guards that want one trial at a time
        self.repeats_take_turns = False
        self.failed_starts = 0  # of slots, in a row
        self.capacity = inventory()
        self._inventory, self._notice = inventory, notice
        self._holding: Counter[Resources] = Counter()
        self._refreshed = self._last_busy = time.monotonic()
        self._explained = False

    @property
    def closed(self) -> list[str]:
        """The places that must not run anything now."""
        return [*self.set_aside, *self.resting]

    @property
    def limit(self) -> int | None:
        """How many blocks may run at once."""
        return 1 if self.serialised_by else self.max_parallel

    def note_hardware(self, counted: Iterable[Trial]) -> None:
        for trial in counted:
            if trial.hardware and trial.status in (Status.OK, Status.OOM):
                self.models[trial.kind] = trial.hardware
                if links := trial.columns.get(GPU_LINKS):
                    self.links[trial.gpu_layout] = links

    def reserve(self, demands: Collection[Resources]) -> None:
        """Decide what trials hold. While expected machines could change that, wait for them."""
        deadline, told = time.monotonic() + ABSENT_NODES_S, False
        while True:
            waiting = self.capacity.joining and time.monotonic() < deadline
            try:
                self.reserved = reserve(demands, self.capacity, self.models.get("gpu"))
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
        return min(slots, self.limit or slots)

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
        if self.limit and self.active() >= self.limit:
            return False
        ours = self.reserved[resources]

        def share(held: Resources) -> float:
            return 1 / max(1, min(self.capacity.possible(held), self.capacity.slots(held) + MOST_AHEAD))

        rivals = (held for held in self._holding if (held.kind == ours.kind))
        return sum(self._holding[held] * share(held) for held in rivals) < 1 - 1e-9

    def assign(self, block: Block) -> None:
        self.assignments[block.id] = AssignedBlock(block)
        self._holding[self.reserved[block.resources]] += 1

    def remove(self, block: str) -> AssignedBlock:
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

    def is_stalled(self, idle_s: float) -> bool:
        """Return whether blocks hold closed places, and the work finds room nowhere else."""
        active = [one for one in self.assignments.values() if not one.parked_at]
        if len(active) == len(self.assignments) or any(one.started for one in active):
            return False
        if active:
            return idle_s > 4 * EXPLAIN_AFTER_S
        return not any(self.has_room(one.block.resources) for one in self.assignments.values())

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
