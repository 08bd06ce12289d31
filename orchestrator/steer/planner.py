"""The planner: hands out the next block. Ray decides where it runs."""

import heapq
import math
import random
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from orchestrator.model.needs import Resources
from orchestrator.model.trial import Block, TrialSpec
from orchestrator.results.state import RunState
from orchestrator.steer.stopping import target

# A Tune trial costs the driver time that grows with their number, so very short trials share one.
SHORT_BLOCK_S, LARGEST_PACK = 2.0, 200


@dataclass
class Group:
    """A baseline and its variants, or one config that has neither."""

    order: int
    keys: list[str]
    flying: set[TrialSpec] = field(default_factory=set)


class Planner:
    """It goes round by round, so that a config's repeats are spread over the sweep's time and GPUs."""

    def __init__(
        self, state: RunState, demands: Mapping[str, Resources], rng: random.Random | None = None
    ) -> None:
        self._state, self._rng = state, rng or random.Random()
        self._demands: dict[str, Resources] = {}
        self._groups: list[Group] = []
        self._group_of: dict[str, Group] = {}
        self._queues: dict[Resources, list[tuple[int, int]]] = {}
        self._queued: set[tuple[Resources, int, int]] = set()
        self._pieces: list[Block] = []  # the rest of a block that was split
        self._flying_groups: dict[int, Group] = {}
        self._seconds: float | None = None  # what a trial has taken lately
        self.add(demands)

    def add(self, demands: Mapping[str, Resources]) -> None:
        """Take on these configs of the ledger's plan."""
        plan = self._state.plan

        def size(key: str) -> list[float]:
            values = (plan.configs[key][axis] for axis in plan.grows)
            return [value if isinstance(value, int | float) else 0 for value in values]

        for key in sorted(demands, key=size):  # small ones first: their oom spares the larger ones
            if (base := plan.pairs.get(key, key)) not in self._group_of:
                self._groups.append(Group(len(self._groups), []))
                self._group_of[base] = self._groups[-1]
            self._group_of[key] = self._group_of[base]
            self._group_of[key].keys.append(key)
            self._demands[key] = demands[key]
            self._queues.setdefault(demands[key], [])
        self.reconsider(demands)

    def reconsider(self, keys: Iterable[str]) -> None:
        """Queue whatever these configs' groups now want."""
        for order in {self._group_of[key].order for key in keys if key in self._group_of}:
            for spec in self._wanted(self._groups[order]):
                if (entry := (self._demands[spec.key], spec.repeat, order)) not in self._queued:
                    self._queued.add(entry)
                    heapq.heappush(self._queues[entry[0]], entry[1:])

    def next_block(
        self, slots: Callable[[Resources], int], has_room: Callable[[Resources], bool]
    ) -> Block | None:
        """Return the next block that there is room for. `slots` says how many such blocks run at once."""
        if piece := next((block for block in self._pieces if has_room(block.resources)), None):
            self._pieces.remove(piece)
            return piece
        if not (roomy := [resources for resources in self._queues if has_room(resources)]):
            return None
        while waiting := [resources for resources in roomy if self._queues[resources]]:
            # In a round, one demand after the other: an actor is reused only for the same resources.
            resources = min(waiting, key=lambda resources: self._queues[resources][0][0])
            if specs := self._take(resources):
                return self._fit(resources, specs, slots(resources))
        for group in list(self._flying_groups.values()):
            if ahead := [
                spec for spec in self._wanted(group, ahead=True) if self._demands[spec.key] in roomy
            ]:
                first = min(ahead, key=lambda spec: spec.repeat)
                resources = self._demands[first.key]
                return block_of(resources, self._launch(group, ahead, resources, first.repeat))
        return None

    def release(self, block: Block) -> None:
        """The block has ended. Jobs of it that left no trial are wanted again."""
        for spec in block.specs:
            group = self._group_of[spec.key]
            group.flying.discard(spec)
            if not group.flying:
                self._flying_groups.pop(group.order, None)
        self.reconsider(spec.key for spec in block.specs)

    def observe(self, seconds: float) -> None:
        # Quick to rise: packing long trials would leave GPUs idle at the end.
        self._seconds = max(seconds, 0.9 * (self._seconds or 0) + 0.1 * seconds)

    @property
    def has_work(self) -> bool:
        """Whether a block is waiting to be handed out."""
        for resources, queue in self._queues.items():
            while queue and not self._due(resources, *queue[0]):
                self._queued.remove((resources, *heapq.heappop(queue)))
        return bool(self._pieces) or any(self._queues.values())

    @property
    def has_first_trials(self) -> bool:
        """Whether a config is waiting for its first trial."""
        return self.has_work and any(queue and queue[0][0] == 0 for queue in self._queues.values())

    def remaining(self) -> int:
        """The specs that are known to be needed. It visits every config."""
        counted = self._state.counted
        flying = sum(
            spec.repeat not in counted(spec.key) for g in self._flying_groups.values() for spec in g.flying
        )
        return flying + sum(len(self._wanted(group)) for group in self._groups)

    def _wanted(self, group: Group, ahead: bool = False) -> list[TrialSpec]:
        state, pairs = self._state, self._state.plan.pairs
        targets = {key: target(state, key, ahead) for key in group.keys if not state.halted(key)}
        for key, count in targets.items():
            if (base := pairs.get(key)) in targets:
                targets[base] = max(targets[base], count)
        specs = []
        for key, count in targets.items():
            done = state.counted(key)
            free = (repeat for repeat in range(count) if repeat not in done)
            specs += [
                TrialSpec(key, repeat) for repeat, _ in zip(free, range(count - len(done)), strict=False)
            ]
        return [spec for spec in specs if spec not in group.flying]

    def _due(self, resources: Resources, repeat: int, order: int) -> bool:
        return any(
            j.repeat == repeat and self._demands[j.key] == resources
            for j in self._wanted(self._groups[order])
        )

    def _take(self, resources: Resources) -> list[TrialSpec]:
        repeat, order = heapq.heappop(self._queues[resources])
        self._queued.remove((resources, repeat, order))
        return self._launch(self._groups[order], self._wanted(self._groups[order]), resources, repeat)

    def _launch(
        self, group: Group, wanted: list[TrialSpec], resources: Resources, repeat: int
    ) -> list[TrialSpec]:
        specs = [spec for spec in wanted if spec.repeat == repeat and self._demands[spec.key] == resources]
        self._rng.shuffle(specs)
        if specs:
            group.flying.update(specs)
            self._flying_groups[group.order] = group
        return specs

    def _fit(self, resources: Resources, specs: list[TrialSpec], slots: int) -> Block:
        """Split a block if slots would idle, or add to it if it is very short."""
        queue, repeat = self._queues[resources], specs[0].repeat
        # Only when every block of the sweep runs at once: then no two pieces share a GPU, and the GPUs'
        # differences are noise that the interval sees. Otherwise they could pass for a speedup.
        policy = self._state.plan.policy
        parts = min(len(specs), slots // (len(self._groups) * policy.fewest)) if policy.repeats else 1
        if parts > 1:
            self._pieces += [block_of(resources, specs[index::parts]) for index in range(1, parts)]
            return block_of(resources, specs[::parts])
        fitting = math.floor(SHORT_BLOCK_S / self._seconds) if self._seconds else 0
        wanted = min(fitting, LARGEST_PACK, len(queue) // (4 * max(1, slots)))
        # Within one round only, so that a config that fails is not run again in the same block.
        while len(specs) < wanted and queue and queue[0][0] == repeat:
            specs += self._take(resources)
        return block_of(resources, specs)


def block_of(resources: Resources, specs: list[TrialSpec]) -> Block:
    return Block(secrets.token_hex(4), resources, specs)
