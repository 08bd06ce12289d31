"""Noticing commands that run side by side and write the same file."""

import re
from collections import defaultdict, deque

from orchestrator.driver.guards.guard import (
    Actions,
    Guard,
    Notify,
    Rerun,
    Serialise,
)
from orchestrator.model.config import Config
from orchestrator.model.trial import Trial
from orchestrator.slot.events import Event, Finished

UNIQUE_NAME = re.compile(r"\d{6}|\d\d[-:_]\d\d[-:_]\d\d|(?=[a-f]*\d)[0-9a-f]{8}")  # a time, a pid or a hash
REMEMBERED = 1000
CLEAN_TRIALS = 2  # if so many run alone and write none of the files, something else wrote them


class Collisions(Guard):
    """Runs trials again, one at a time, if they wrote the same file side by side."""

    def __post_init__(self) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        for config in self.state.plan.configs.values():
            for axis, value in config.items():
                self._values[axis].add(str(value))
        self._recent: deque[tuple[Trial, dict[str, int]]] = deque(maxlen=REMEMBERED)
        self._shared: set[str] = set()
        self._clean = 0
        self._is_serial = self._is_confirmed = False

    def heard(self, event: Event) -> Actions:
        # Whoever sets --max-parallel has decided what may run side by side.
        if not isinstance(event, Finished) or event.written is None or self.cluster.max_parallel:
            return
        trial, written = event.trial, event.written
        files = {name: time for name, time in written.items() if not UNIQUE_NAME.search(name)}
        rivals, shared = [], set()
        for other, theirs in self._recent if files else ():
            if other.key == trial.key or not overlap(trial, other):
                continue
            same_host = trial.columns["trial__host"] == other.columns["trial__host"]
            common = {
                name for name in files.keys() & theirs.keys() if same_host or files[name] == theirs[name]
            }
            if common := {name for name in common if not self._tells_apart(name, trial.config, other.config)}:
                rivals.append(other)
                shared |= common
        if files:
            self._recent.append((trial, files))
        if rivals:
            counted = [one for one in (*rivals, trial) if one.id not in self.state.history.exclusions]
            yield Rerun(counted, f"{min(shared)} was written while another config ran beside it")
            if not self._is_serial:
                yield Notify(
                    f"{min(shared)} changed while several configs ran. They run again, one at a time. "
                    "Write it under {trial__dir}, or pass --max-parallel N if sharing it is harmless."
                )
            self._is_serial, self._clean = True, 0
            self._shared |= shared
            yield Serialise(True)
        elif self._is_serial and not self._is_confirmed:
            self._is_confirmed = self._clean > 0 and not self._shared.isdisjoint(files)
            self._clean += 1
            self._is_serial = self._is_confirmed or self._clean <= CLEAN_TRIALS
            yield Serialise(self._is_serial)

    def _tells_apart(self, name: str, one: Config, other: Config) -> bool:
        """Return whether the file is named after an axis in which the configs differ."""
        differing = [axis for axis in self._values if one.get(axis) != other.get(axis)]
        return any(has_word(name, value) for axis in differing for value in self._values[axis])


def has_word(name: str, value: str) -> bool:
    """Return whether `value` is in `name`, and not as a part of a longer number or word."""
    neighbour = "[0-9]" if value[:1].isdigit() else "[a-z]"
    return bool(value and re.search(f"(?<!{neighbour}){re.escape(value)}(?!{neighbour})", name))


def overlap(one: Trial, other: Trial) -> bool:
    began = max(one.columns["trial__started"], other.columns["trial__started"])
    return bool(began < min(one.columns["trial__ended"], other.columns["trial__ended"]))
