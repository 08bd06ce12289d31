"""The planner: hands out the next block. Ray decides where it runs."""

import heapq
import math
import random
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from orchestrator.plan.needs import Shape
from orchestrator.plan.work import Block, Job
from orchestrator.steer.ledger import Ledger
from orchestrator.steer.stopping import target

# A Tune trial costs the driver time that grows with their number, so very short trials share one.
SHORT_BLOCK_S, LARGEST_PACK = 2.0, 200


@dataclass
class Group:
    """A baseline and its variants, or one config that has neither."""

    order: int
    keys: list[str]
    flying: set[Job] = field(default_factory=set)


class Planner:
    """It goes round by round, so that a config's repeats are spread over the sweep's time and GPUs."""

    def __init__(self, ledger: Ledger, shapes: Mapping[str, Shape], rng: random.Random | None = None) -> None:
        self._ledger, self._rng = ledger, rng or random.Random()
        self._shapes: dict[str, Shape] = {}
        self._groups: list[Group] = []
        self._group_of: dict[str, Group] = {}
        self._queues: dict[Shape, list[tuple[int, int]]] = {}
        self._queued: set[tuple[Shape, int, int]] = set()
        self._pieces: list[Block] = []  # the rest of a block that was split
        self._flying_groups: dict[int, Group] = {}
        self._seconds: float | None = None  # what a trial has taken lately
        self.add(shapes)

    def add(self, shapes: Mapping[str, Shape]) -> None:
        """Take on these configs of the ledger's plan."""
        plan = self._ledger.plan

        def size(key: str) -> list[float]:
            values = (plan.configs[key][axis] for axis in plan.grows)
            return [value if isinstance(value, int | float) else 0 for value in values]

        for key in sorted(shapes, key=size):  # small ones first: their oom spares the larger ones
            if (base := plan.pairs.get(key, key)) not in self._group_of:
                self._groups.append(Group(len(self._groups), []))
                self._group_of[base] = self._groups[-1]
            self._group_of[key] = self._group_of[base]
            self._group_of[key].keys.append(key)
            self._shapes[key] = shapes[key]
            self._queues.setdefault(shapes[key], [])
        self.reconsider(shapes)

    def reconsider(self, keys: Iterable[str]) -> None:
        """Queue whatever these configs' groups now want."""
        for order in {self._group_of[key].order for key in keys if key in self._group_of}:
            for job in self._wanted(self._groups[order]):
                if (entry := (self._shapes[job.key], job.repeat, order)) not in self._queued:
                    self._queued.add(entry)
                    heapq.heappush(self._queues[entry[0]], entry[1:])

    def next_block(self, slots: Callable[[Shape], int], has_room: Callable[[Shape], bool]) -> Block | None:
        """The next block of a shape that there is room for. `slots` says how many of a shape run at once."""
        if piece := next((block for block in self._pieces if has_room(block.shape)), None):
            self._pieces.remove(piece)
            return piece
        if not (roomy := [shape for shape in self._queues if has_room(shape)]):
            return None
        while waiting := [shape for shape in roomy if self._queues[shape]]:
            # In a round, one shape after the other: an actor is reused only for the same shape.
            shape = min(waiting, key=lambda shape: self._queues[shape][0][0])
            if jobs := self._take(shape):
                return self._fit(shape, jobs, slots(shape))
        for group in list(self._flying_groups.values()):
            if ahead := [job for job in self._wanted(group, ahead=True) if self._shapes[job.key] in roomy]:
                first = min(ahead, key=lambda job: job.repeat)
                shape = self._shapes[first.key]
                return block_of(shape, self._launch(group, ahead, shape, first.repeat))
        return None

    def release(self, block: Block) -> None:
        """The block has ended. Jobs of it that left no trial are wanted again."""
        for job in block.jobs:
            group = self._group_of[job.key]
            group.flying.discard(job)
            if not group.flying:
                self._flying_groups.pop(group.order, None)
        self.reconsider(job.key for job in block.jobs)

    def observe(self, seconds: float) -> None:
        # Quick to rise: packing long trials would leave GPUs idle at the end.
        self._seconds = max(seconds, 0.9 * (self._seconds or 0) + 0.1 * seconds)

    @property
    def has_work(self) -> bool:
        """Whether a block is waiting to be handed out."""
        for shape, queue in self._queues.items():
            while queue and not self._due(shape, *queue[0]):
                self._queued.remove((shape, *heapq.heappop(queue)))
        return bool(self._pieces) or any(self._queues.values())

    @property
    def has_first_trials(self) -> bool:
        """Whether a config is waiting for its first trial."""
        return self.has_work and any(queue and queue[0][0] == 0 for queue in self._queues.values())

    def remaining(self) -> int:
        """The jobs that are known to be needed. It visits every config."""
        counted = self._ledger.counted
        flying = sum(
            job.repeat not in counted(job.key) for g in self._flying_groups.values() for job in g.flying
        )
        return flying + sum(len(self._wanted(group)) for group in self._groups)

    def _wanted(self, group: Group, ahead: bool = False) -> list[Job]:
        ledger, pairs = self._ledger, self._ledger.plan.pairs
        targets = {key: target(ledger, key, ahead) for key in group.keys if not ledger.halted(key)}
        for key, count in targets.items():
            if (base := pairs.get(key)) in targets:
                targets[base] = max(targets[base], count)
        jobs = []
        for key, count in targets.items():
            done = ledger.counted(key)
            free = (repeat for repeat in range(count) if repeat not in done)
            jobs += [Job(key, repeat) for repeat, _ in zip(free, range(count - len(done)), strict=False)]
        return [job for job in jobs if job not in group.flying]

    def _due(self, shape: Shape, repeat: int, order: int) -> bool:
        return any(
            j.repeat == repeat and self._shapes[j.key] == shape for j in self._wanted(self._groups[order])
        )

    def _take(self, shape: Shape) -> list[Job]:
        repeat, order = heapq.heappop(self._queues[shape])
        self._queued.remove((shape, repeat, order))
        return self._launch(self._groups[order], self._wanted(self._groups[order]), shape, repeat)

    def _launch(self, group: Group, wanted: list[Job], shape: Shape, repeat: int) -> list[Job]:
        jobs = [job for job in wanted if job.repeat == repeat and self._shapes[job.key] == shape]
        self._rng.shuffle(jobs)
        if jobs:
            group.flying.update(jobs)
            self._flying_groups[group.order] = group
        return jobs

    def _fit(self, shape: Shape, jobs: list[Job], slots: int) -> Block:
        """Split a block if slots would idle, or add to it if it is very short."""
        queue, repeat = self._queues[shape], jobs[0].repeat
        # Only when every block of the sweep runs at once: then no two pieces share a GPU, and the GPUs'
        # differences are noise that the interval sees. Otherwise they could pass for a speedup.
        rule = self._ledger.plan.rule
        parts = min(len(jobs), slots // (len(self._groups) * rule.fewest)) if rule.repeats else 1
        if parts > 1:
            self._pieces += [block_of(shape, jobs[index::parts]) for index in range(1, parts)]
            return block_of(shape, jobs[::parts])
        fitting = math.floor(SHORT_BLOCK_S / self._seconds) if self._seconds else 0
        wanted = min(fitting, LARGEST_PACK, len(queue) // (4 * max(1, slots)))
        # Within one round only, so that a config that fails is not run again in the same block.
        while len(jobs) < wanted and queue and queue[0][0] == repeat:
            jobs += self._take(shape)
        return block_of(shape, jobs)


def block_of(shape: Shape, jobs: list[Job]) -> Block:
    return Block(secrets.token_hex(4), shape, jobs)
