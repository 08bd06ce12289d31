"""The planner: hands out the next block. Ray decides where it runs."""

import heapq
import math
import random
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.model.config import grouped
from orchestrator.model.needs import Resources
from orchestrator.model.trial import FIRST_SCREENING, Block, TrialSpec
from orchestrator.results.judge import Judge
from orchestrator.results.state import RunState

# A Tune trial costs the driver time that grows with their number, so very short trials share one.
SHORT_BLOCK_S, LARGEST_PACK = 2.0, 200
# Slots start anew when the demand changes. So a demand keeps them for this many times what a start takes.
STARTS_IN_A_TURN = 20
FEWEST_VARIANTS = 3  # in a block; with fewer, too much of the time would go to the baseline
WORTH = 0.9  # spreading must cut the time to this share


def spread(
    baselines: Sequence[str], variants: Sequence[Sequence[str]], repeats: int, slots: int
) -> list[list[TrialSpec]]:
    """Return a block for each slot, or none if whole rounds would be about as quick.

    Each block is a repeat of its own, with the baselines and some of the variants. So each variant runs
    `repeats` times, always beside its baseline, and the baselines run more often than that. Each item of
    `variants` holds configs that must stay together.
    """
    count = min(slots, 2 * repeats, len(variants) * repeats // FEWEST_VARIANTS)
    if count <= repeats or 1 + math.ceil(len(variants) * repeats / count) > WORTH * (1 + len(variants)):
        return []
    blocks = [[TrialSpec(key, repeat) for key in baselines] for repeat in range(count)]
    for turn in range(len(variants) * repeats):
        repeat = turn % count
        blocks[repeat] += [TrialSpec(key, repeat) for key in variants[turn // repeats]]
    return blocks


class RepeatRule(Protocol):
    """The part of a `Strategy` that the planner uses."""

    judge: Judge

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]: ...


@dataclass
class Contest:
    """Configs whose repeats are planned together: as a rule, a baseline and its variants."""

    number: int
    keys: list[str] = field(default_factory=list)
    running: set[TrialSpec] = field(default_factory=set)


@dataclass
class Turn:
    """The time in which one demand has the slots."""

    demand: Resources
    began: float
    repeat: int  # the round that it is in, which it finishes in any case


class Planner:
    """It goes round by round, so that a config's repeats are spread over the sweep's time and GPUs.

    A *group* is the configs whose repeat runs as one block: see `Plan.group_of`.
    """

    def __init__(
        self,
        state: RunState,
        demands: Mapping[str, Resources],
        strategy: RepeatRule,
        rng: random.Random | None = None,
    ) -> None:
        """`demands` holds what a trial of each config needs. The strategy must be following `state`."""
        self._state = state
        self._rng = rng or random.Random()
        self._strategy = strategy
        self._demands: dict[str, Resources] = {}
        self._contests: list[Contest] = []
        self._by_id: dict[str, Contest] = {}
        self._groups: dict[str, dict[int, Contest]] = {}  # the contests of each group, by their numbers
        self._running_contests: dict[int, Contest] = {}
        # For each demand, a heap of (repeat, contest's number). An entry may be stale by the time it is due.
        self._queues: dict[Resources, list[tuple[int, int]]] = {}
        self._queued: set[tuple[Resources, int, int]] = set()
        self._pieces: list[Block] = []  # the rest of a round that was split
        self._trial_s: float | None = None  # what a trial has taken lately
        self._lanes = 1  # how many screenings a slot has lately run side by side
        self.start_s = 0.0  # the longest that a slot has taken to get to its first trial
        self._turn: Turn | None = None
        self._load_places: dict[tuple[int, str], float] = {}  # by the repeat and the load
        self._openers: Counter[str] = Counter()  # how many blocks have begun with each config
        self._changes_at_review = len(state.changes)
        self.add(demands)

    def add(self, demands: Mapping[str, Resources]) -> None:
        """Take on these configs of the plan."""
        plan = self._state.plan

        def size(key: str) -> list[float]:
            values = (plan.configs[key][axis] for axis in plan.grows)
            return [value if isinstance(value, int | float) else 0 for value in values]

        for key in sorted(demands, key=size):  # small ones first: their oom spares the larger ones
            if plan.contest_of(key) not in self._by_id:
                self._contests.append(Contest(len(self._contests)))
                self._by_id[plan.contest_of(key)] = self._contests[-1]
            self._contest_of(key).keys.append(key)
            self._demands[key] = demands[key]
            self._queues.setdefault(demands[key], [])
        if plan.setup_axes is not None:  # a new config can join two groups
            self._groups.clear()
        for key in demands if self._groups else self._demands:
            contest = self._contest_of(key)
            self._groups.setdefault(plan.group_of(key), {})[contest.number] = contest
        self.reconsider(demands)

    def reconsider(self, keys: Iterable[str]) -> None:
        """Queue whatever these configs' contests now want."""
        for number in {self._contest_of(key).number for key in keys if key in self._demands}:
            for spec in self._wanted(self._contests[number]):
                demand = self._demands[spec.key]
                if (demand, spec.repeat, number) not in self._queued:
                    self._queued.add((demand, spec.repeat, number))
                    heapq.heappush(self._queues[demand], (spec.repeat, number))

    def next_block(
        self, slots: Callable[[Resources], int], has_room: Callable[[Resources], bool]
    ) -> Block | None:
        """Return the next block that there is room for. `slots` says how many such blocks run at once."""
        for piece in self._pieces:
            if has_room(piece.resources):
                self._pieces.remove(piece)
                return piece
        with_room = [demand for demand in self._queues if has_room(demand)]
        if not with_room:
            return None
        if self.has_work:
            while waiting := [demand for demand in with_room if self._queues[demand]]:
                demand = self._next_demand(waiting)
                if self._queues[demand][0][0] < 0:
                    if specs := self._take_screenings(demand, slots(demand)):
                        return block_of(demand, specs)
                    continue
                if blocks := self._spread(demand, slots(demand)):
                    self._pieces += blocks[1:]
                    return blocks[0]
                if specs := self._take(demand):
                    return self._fit(demand, specs, slots(demand))
        return self._block_ahead(with_room)

    def _next_demand(self, waiting: list[Resources]) -> Resources:
        """Return the demand that has the slots, or after its turn the one that is furthest behind."""
        now, turn = self._state.elapsed, self._turn

        def due(demand: Resources) -> int:
            return self._queues[demand][0][0]

        if turn and turn.demand in waiting:
            is_new_round = due(turn.demand) > turn.repeat
            if not is_new_round or now - turn.began < STARTS_IN_A_TURN * self.start_s:
                turn.repeat = due(turn.demand)
                return turn.demand
        current = turn and turn.demand
        demand = min(waiting, key=lambda one: (due(one), one != current, -one.gpus * (one.ranks or 1)))
        self._turn = Turn(demand, turn.began if turn and demand == current else now, due(demand))
        return demand

    def extend(self, block: Block, count: int) -> list[TrialSpec]:
        """Add up to so many screenings to a running block, unless other work is due, and return them."""
        if len(block.specs) >= LARGEST_PACK or not self.has_work or self._pieces:
            return []
        due = {demand: queue[0][0] for demand, queue in self._queues.items() if queue}
        if due != {block.resources: block.specs[0].repeat}:
            return []
        specs = self._take_screenings(block.resources, 1, count)
        block.specs.extend(specs)
        return specs

    def _take_screenings(self, demand: Resources, slots: int, most: int = LARGEST_PACK) -> list[TrialSpec]:
        """Start a slot's share of the screenings that are due first. They need no baseline beside them."""
        plan, queue = self._state.plan, self._queues[demand]
        repeat, contests = queue[0][0], []
        while queue and queue[0][0] == repeat:
            contests.append(self._contests[heapq.heappop(queue)[1]])
            self._queued.remove((demand, repeat, contests[-1].number))
        due = [spec for contest in contests for spec in self._wanted(contest) if spec.repeat == repeat]
        due = self._shuffled([spec for spec in due if self._demands[spec.key] == demand])
        share = len(due) if slots == 1 else math.ceil(len(due) / (2 * slots))  # the last blocks are short
        count = min(max(share, self.batch), most)
        servers = {plan.setup_of(spec.key) for spec in due[:count]}
        specs = [spec for spec in due if plan.setup_of(spec.key) in servers]
        if plan.setup_axes is None:
            specs.sort(key=lambda spec: spec.key not in plan.baselines_in_use)
        for spec in specs:
            contest = self._contest_of(spec.key)
            contest.running.add(spec)
            self._running_contests[contest.number] = contest
        self.reconsider(contest.keys[0] for contest in contests)
        return specs

    @property
    def batch(self) -> int:
        """How many new configs it takes to keep a slot busy."""
        return self._lanes

    def _spread(self, demand: Resources, slots: int) -> list[Block]:
        """Start all first repeats of the next group, if they can be spread over slots that would idle."""
        plan, fewest = self._state.plan, self._state.plan.policy.fewest
        slots //= len(self._groups)
        if plan.policy.race or slots <= fewest or (plan.policy.repeats and slots >= 2 * fewest):
            return []  # in the last case, `_split` is quicker still
        first = self._contests[self._queues[demand][0][1]]
        contests = self._groups[plan.group_of(first.keys[0])].values()
        keys = [key for contest in contests for key in contest.keys]
        wanted = [spec for contest in contests for spec in self._wanted(contest)]
        is_untouched = len(wanted) == len(keys) * fewest and not any(map(self._state.counted, keys))
        if not is_untouched or any(self._demands[key] != demand for key in keys):
            return []
        servers = list(grouped(keys, plan.setup_of).values())
        self._rng.shuffle(servers)
        variants = [server for server in servers if plan.baselines_in_use.isdisjoint(server)]
        baselines = [
            key for server in servers if not plan.baselines_in_use.isdisjoint(server) for key in server
        ]
        blocks = spread(baselines, variants, fewest, slots) if baselines else []
        for spec in (spec for specs in blocks for spec in specs):
            contest = self._contest_of(spec.key)
            contest.running.add(spec)
            self._running_contests[contest.number] = contest
        return [block_of(demand, self._shuffled(specs)) for specs in blocks]

    def release(self, block: Block) -> None:
        """Take note that a block has ended. Whatever left no trial is wanted again."""
        for spec in block.specs:
            contest = self._contest_of(spec.key)
            contest.running.discard(spec)
            if not contest.running:
                self._running_contests.pop(contest.number, None)
        self.reconsider(spec.key for spec in block.specs)

    def observe(self, seconds: float, lanes: int | None = None) -> None:
        """Take note of how long a trial took, or of how many `lanes` its slot had."""
        if lanes:
            self._lanes = lanes
            return
        # Quick to rise: packing long trials would leave GPUs idle at the end.
        self._trial_s = max(seconds, 0.9 * (self._trial_s or 0) + 0.1 * seconds)

    @property
    def has_work(self) -> bool:
        """Whether a block is waiting to be handed out."""
        if self._has_queued_work():
            return True
        if self._running_contests or self._changes_at_review == len(self._state.changes):
            return False
        # Verdicts share an error rate, so the last trials may have reopened a contest that had stopped.
        self._changes_at_review = len(self._state.changes)
        self._strategy.judge.refresh()
        self.reconsider(self._demands)
        return self._has_queued_work()

    @property
    def has_first_trials(self) -> bool:
        """Whether a config is waiting for its first trial."""
        if not self.has_work:
            return False
        in_pieces = any(piece.specs[0].repeat == 0 for piece in self._pieces)
        return in_pieces or any(queue and queue[0][0] <= 0 for queue in self._queues.values())

    def remaining(self) -> list[TrialSpec]:
        """Return the trials that are known to be needed, running ones included. It visits every config."""
        found = []
        for contest in self._contests:
            found += [spec for spec in contest.running if spec.repeat not in self._state.ended(spec.key)]
            found += self._wanted(contest)
        return found

    def _contest_of(self, key: str) -> Contest:
        return self._by_id[self._state.plan.contest_of(key)]

    def _wanted(self, contest: Contest, ahead: bool = False) -> list[TrialSpec]:
        wanted = self._strategy.wanted(contest.keys, contest.running, ahead)
        return [spec for spec in wanted if spec not in contest.running]

    def _has_queued_work(self) -> bool:
        """Drop the stale entries at the head of each queue, and return whether anything is left."""
        for demand, queue in self._queues.items():
            while queue and not self._is_due(demand, *queue[0]):
                self._queued.remove((demand, *heapq.heappop(queue)))
        return bool(self._pieces) or any(self._queues.values())

    def _is_due(self, demand: Resources, repeat: int, number: int) -> bool:
        wanted = self._wanted(self._contests[number])
        return any(spec.repeat == repeat and self._demands[spec.key] == demand for spec in wanted)

    def _take(self, demand: Resources) -> list[TrialSpec]:
        """Start the round at the head of a queue."""
        repeat, number = heapq.heappop(self._queues[demand])
        self._queued.remove((demand, repeat, number))
        return self._start_group(self._contests[number], demand, repeat)

    def _block_ahead(self, with_room: list[Resources]) -> Block | None:
        """Return a block that is not needed yet but very likely will be, for hardware that would idle."""
        for contest in list(self._running_contests.values()):
            wanted = self._wanted(contest, ahead=True)
            if runnable := [spec for spec in wanted if self._demands[spec.key] in with_room]:
                first = min(runnable, key=lambda spec: spec.repeat)
                demand = self._demands[first.key]
                return block_of(demand, self._start_group(contest, demand, first.repeat, ahead=True))
        return None

    def _start_group(
        self, first: Contest, demand: Resources, repeat: int, ahead: bool = False
    ) -> list[TrialSpec]:
        """Start one repeat of a contest, and of those that share its servers. Return the trials, shuffled."""
        specs = []
        for contest in self._groups[self._state.plan.group_of(first.keys[0])].values():
            specs += self._start_round(contest, self._wanted(contest, ahead), demand, repeat)
        return self._shuffled(specs)

    def _start_round(
        self, contest: Contest, wanted: list[TrialSpec], demand: Resources, repeat: int
    ) -> list[TrialSpec]:
        """Mark one repeat of a contest as running, and return its trials that have this demand."""
        due = [spec for spec in wanted if spec.repeat == repeat]
        by_demand = grouped(due, lambda spec: self._demands[spec.key])
        specs = by_demand.pop(demand, [])
        if not specs:
            return []
        contest.running.update(specs)
        self._running_contests[contest.number] = contest
        # A later round is decided as a whole, so its other parts must run too. The first ones stay wanted.
        if repeat >= self._state.plan.policy.fewest:
            for other, rest in by_demand.items():
                contest.running.update(rest)
                self._pieces.append(block_of(other, self._shuffled(rest)))
        return specs

    def _by_group(self, specs: list[TrialSpec]) -> list[list[TrialSpec]]:
        return list(grouped(specs, lambda spec: self._state.plan.group_of(spec.key)).values())

    def _by_server(self, specs: list[TrialSpec]) -> list[list[TrialSpec]]:
        return list(grouped(specs, lambda spec: self._state.plan.setup_of(spec.key)).values())

    def _shuffled(self, specs: list[TrialSpec]) -> list[TrialSpec]:
        """Return the trials in random order, with those of one group, and of one server, side by side."""
        groups = self._by_group(specs)
        # In the first round the order of size stays, so that an oom spares the larger configs.
        if not (self._state.plan.grows and specs and specs[0].repeat in (0, FIRST_SCREENING)):
            self._rng.shuffle(groups)
        for group in groups:
            self._rng.shuffle(group)
        servers = [sorted(server, key=self._load_place) for own in groups for server in self._by_server(own)]
        # Slots that begin together begin with different configs, as each first trial may be a warm-up.
        if self._trial_s is None and servers:
            choices = range(len(self._by_server(groups[0])))
            servers.insert(0, servers.pop(min(choices, key=lambda at: self._openers[servers[at][0].key])))
            self._openers[servers[0][0].key] += 1
        return [spec for server in servers for spec in server]

    def _load_place(self, spec: TrialSpec) -> float:
        """Return a load's random place in its repeat. All servers have one order, and so are of one age."""
        plan = self._state.plan
        if plan.setup_axes is None:
            return 0
        load = plan.values_of(spec.key, (axis for axis in plan.axes if axis not in plan.setup_axes))
        return self._load_places.setdefault((spec.repeat, load), self._rng.random())

    def _fit(self, demand: Resources, specs: list[TrialSpec], slots: int) -> Block:
        """Split a round if slots would idle, or add to it if it is very short."""
        first, *others = self._split(specs, slots)
        if others:
            self._pieces += [block_of(demand, piece) for piece in others]
            return block_of(demand, first)
        queue, repeat = self._queues[demand], specs[0].repeat
        fitting = math.floor(SHORT_BLOCK_S / self._trial_s) if self._trial_s else 0
        wanted = min(fitting, LARGEST_PACK, len(queue) // (4 * max(1, slots)))
        # Within one round only, so that a config that fails is not run again in the same block.
        while len(specs) < wanted and queue and queue[0][0] == repeat:
            specs += self._take(demand)
        return block_of(demand, specs)

    def _split(self, specs: list[TrialSpec], slots: int) -> list[list[TrialSpec]]:
        policy = self._state.plan.policy
        if policy.repeats:
            # A workload is split only when every block of the sweep runs at once. Then no two pieces share
            # a GPU, and the GPUs' differences are noise that the interval sees, not a false speedup.
            units = self._by_server(specs)
            count = slots // (len(self._groups) * policy.fewest)
        else:  # only a race among several workloads has more than one unit
            units = self._by_group(specs)
            count = slots
        count = max(1, min(count, len(units)))
        return [[spec for unit in units[index::count] for spec in unit] for index in range(count)]


def block_of(resources: Resources, specs: list[TrialSpec]) -> Block:
    return Block(secrets.token_hex(4), resources, specs)
