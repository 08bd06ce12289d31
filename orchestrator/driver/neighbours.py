"""Telling the cluster's other sweeps what this one holds and waits for, and giving way to them."""

import json
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

from orchestrator.driver.cluster_state import AssignedBlock, ClusterState

POST_S = 1.0
STALE_S = 30.0  # a claim that has not changed for so long is that of a driver that has died
HANDOVER_S = 5.0  # for Ray to give what was freed to the sweep that waits
SHORTEST_TURN_S = 20.0
FEW_TRIALS = 3  # a block with more left than this is cut short, though its other trials then run elsewhere
EPSILON = 1e-6


@dataclass(frozen=True)
class Claim:
    """A sweep's part of the cluster's GPUs, or of its cores, as shares of the whole."""

    held: float = 0.0
    wanted: float = 0.0  # by its smallest block that is waiting


def must_give_way(ours: Claim, block: float, others: Iterable[Claim], has_had_its_turn: bool) -> bool:
    """Return whether to give up a block's share to a sweep that waits.

    That is so if the other would then still have no more than this one. Where the two cannot both run,
    they take turns.
    """
    others = list(others)
    free = 1 - ours.held - sum(other.held for other in others)
    for other in others:
        is_behind = other.held + other.wanted <= ours.held - block + EPSILON
        if other.wanted > free + EPSILON and (is_behind or (not other.held and has_had_its_turn)):
            return True
    return False


class Neighbours:
    def __init__(self, cluster: ClusterState, notice: Callable[[str], None]) -> None:
        self._cluster, self._notice = cluster, notice
        self._others: list[dict[str, Claim]] = []
        self._first_seen: dict[str, float] = {}  # of each of their claims
        self._posted = self._gave_way = -math.inf
        self._turn_began: float | None = None

    def _kind(self, assignment: AssignedBlock) -> str:
        return "gpu" if self._cluster.reserved[assignment.block.resources].gpus else "cpu"

    def _share(self, assignment: AssignedBlock) -> float:
        return self._cluster.capacity.share(self._cluster.reserved[assignment.block.resources])

    def _claim(self, kind: str) -> Claim:
        ours = [one for one in self._cluster.assignments.values() if self._kind(one) == kind]
        held = sum(self._share(one) for one in ours if one.started and not one.gives_way)
        return Claim(held, min((self._share(one) for one in ours if not one.started), default=0))

    def update(self) -> None:
        now = time.monotonic()
        if now - self._posted < POST_S:
            return
        self._posted = now
        claims = {kind: self._claim(kind) for kind in ("gpu", "cpu")}
        if self._turn_began is None and any(claim.held for claim in claims.values()):
            self._turn_began = now
        ours = {"claims": {kind: asdict(claim) for kind, claim in claims.items()}, "time": now}
        self._first_seen = {
            text: self._first_seen.get(text, now) for text in self._cluster.exchange(json.dumps(ours))
        }
        fresh = [json.loads(text) for text, seen in self._first_seen.items() if now - seen < STALE_S]
        self._others = [{kind: Claim(**claim) for kind, claim in one["claims"].items()} for one in fresh]

    @property
    def is_handing_over(self) -> bool:
        """Whether a new block would take back what has just been freed."""
        return time.monotonic() - self._gave_way < HANDOVER_S

    def give_way(self, assignment: AssignedBlock, turn_s: float) -> bool:
        """After a trial, return whether its block is to end and free its slot. A turn lasts `turn_s`."""
        if not self._others or 0 < len(assignment.block.specs) - assignment.done <= FEW_TRIALS:
            return False
        now, kind = time.monotonic(), self._kind(assignment)
        has_had_its_turn = now - (self._turn_began or now) >= max(SHORTEST_TURN_S, turn_s)
        others = [claims[kind] for claims in self._others]
        if not must_give_way(self._claim(kind), self._share(assignment), others, has_had_its_turn):
            return False
        if self._gave_way == -math.inf:
            self._notice("Another sweep is waiting, so the two now share the cluster.")
        assignment.gives_way, self._gave_way = True, now
        if not self._claim(kind).held:
            self._turn_began = None
        return True
