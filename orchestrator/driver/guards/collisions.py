"""Noticing commands that run side by side and write the same file.

A trial sees its neighbours' files too, and a name proves nothing. So a file is suspected if it was written
more often than one trial explains, and trials that then run alone show whose it is.
"""

from collections import Counter, deque
from dataclasses import dataclass
from pathlib import PurePath

from orchestrator.driver.guards.guard import Actions, Guard, Notify, Rerun, Serialise, TakeTurns
from orchestrator.model.trial import Trial
from orchestrator.slot.events import Event, Finished, Written

REMEMBERED = 1000
MOST_ALONE = 6  # if so many trials run alone and share no file, the suspects are not waited for
ADVICE = "Write it under {trial__dir}, or pass --max-parallel N if sharing it is harmless."


@dataclass(frozen=True)
class Watched:
    trial: Trial
    files: dict[str, Written]
    repeats: int  # the most trials of one config that ran during it


class Collisions(Guard):
    """Runs trials again if they may have written one file side by side, and keeps them apart if they did.

    If two configs write the file, the rest of the sweep runs one trial at a time. If one config writes it and
    reads it back, only that config's repeats take turns.
    """

    def __post_init__(self) -> None:
        self._recent: deque[Watched] = deque(maxlen=REMEMBERED)
        self._suspects: set[str] = set()  # the configs that are yet to run alone
        self._ran_alone = 0  # since they were suspected
        self._writers: dict[str, str] = {}  # the config that wrote each file when it ran alone
        self._own_writes: Counter[str] = Counter()  # the most that one trial made to a file, by its suffix
        self._is_cleared = False  # suspects have turned out to have files of their own
        self._shared: set[str] = set()
        self._of_several_nodes: set[str] = set()  # the files that repeats on two nodes may have shared

    def heard(self, event: Event) -> Actions:
        # Whoever sets --max-parallel has decided what may run side by side.
        if not isinstance(event, Finished) or event.written is None or self.cluster.max_parallel:
            return
        trial = event.trial
        beside = [other for other in self._recent if overlap(trial, other.trial)]
        others = [one for block, one in self.cluster.assignments.items() if block != trial.block]
        running = [one.current.key for one in others if one.started and one.current and not one.parked_at]
        keys = Counter([trial.key, *running, *(other.trial.key for other in beside)])
        ours = Watched(trial, event.written, max(keys.values()))
        if self._suspects and keys.total() == 1:
            yield from self._learn(ours)
        self._recent.append(ours)
        for other in beside:
            yield from self._check(ours, other)

    def _check(self, one: Watched, other: Watched) -> Actions:
        names = [name for name in one.files.keys() & other.files.keys() if self._collide(name, one, other)]
        if not names:
            return
        yield Rerun([one.trial, other.trial], f"{min(names)} may have been written by a trial beside it")
        are_repeats, is_local = one.trial.key == other.trial.key, on_one_host(one.trial, other.trial)
        self._of_several_nodes.update(names if are_repeats and not is_local else ())
        if not self._shared and not (are_repeats and is_local and self.cluster.repeats_take_turns):
            self._suspects |= {one.trial.key, other.trial.key}
            yield Serialise(True)

    def _collide(self, name: str, one: Watched, other: Watched) -> bool:
        ours, theirs = one.files[name], other.files[name]
        are_repeats, is_local = one.trial.key == other.trial.key, on_one_host(one.trial, other.trial)
        if not is_local and (ours.changed_ns != theirs.changed_ns or ours.changed_ns is None):
            return False  # each has a disk of its own
        if are_repeats and not (ours.was_read or theirs.was_read):
            return False
        if name in self._shared:
            return True
        if not is_local or ours.count is None or theirs.count is None:
            return not self._is_cleared or (are_repeats and self.cluster.repeats_take_turns)
        own = self._own_writes[PurePath(name).suffix] or 1
        has_own_files = self._is_cleared and not are_repeats
        return any(
            count > own * (watched.repeats if has_own_files else 1)
            for watched, count in ((one, ours.count), (other, theirs.count))
        )

    def _learn(self, alone: Watched) -> Actions:
        """Take note of the files of a trial that ran alone, and end the suspicion if they settle it."""
        key = alone.trial.key
        if shared := {name for name in alone.files if self._writers.setdefault(name, key) != key}:
            yield from self._confirm(shared, "several configs")
            return
        for name, written in alone.files.items():
            suffix = PurePath(name).suffix
            self._own_writes[suffix] = max(self._own_writes[suffix], written.count or 1)
        read = {name for name, written in alone.files.items() if written.was_read}
        if again := {name for earlier in self._recent for name in read & earlier.files.keys()}:
            if again & self._of_several_nodes:  # only the slots of one node can take turns
                yield from self._confirm(again, "a config's repeats on several nodes")
                return
            if not self.cluster.repeats_take_turns:
                yield Notify(f"The repeats of a config take turns, as each uses {min(again)}. {ADVICE}")
                yield TakeTurns()
        self._suspects.discard(key)
        self._ran_alone += 1
        if not self._suspects or self._ran_alone == MOST_ALONE:
            self._suspects, self._ran_alone, self._is_cleared = set(), 0, True
            yield Serialise(False)

    def _confirm(self, shared: set[str], writers: str) -> Actions:
        self._shared, self._suspects = shared, set()
        yield Notify(f"{min(shared)} is written by {writers}, so trials run one at a time. {ADVICE}")
        holders = [one for one in self._recent if not shared.isdisjoint(one.files)]
        for index, one in enumerate(holders):
            for other in (other for other in holders[:index] if overlap(one.trial, other.trial)):
                yield from self._check(one, other)


def on_one_host(one: Trial, other: Trial) -> bool:
    return bool(one.columns["trial__host"] == other.columns["trial__host"])


def overlap(one: Trial, other: Trial) -> bool:
    began = max(one.columns["trial__started"], other.columns["trial__started"])
    return bool(began < min(one.columns["trial__ended"], other.columns["trial__ended"]))
