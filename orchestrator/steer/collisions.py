"""Noticing commands that run side by side and write the same file."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from orchestrator.model.config import Config
from orchestrator.model.trial import Trial

UNIQUE_NAME = re.compile(r"\d{6}|\d\d[-:_]\d\d[-:_]\d\d|(?=[a-f]*\d)[0-9a-f]{8}")  # a time, a pid or a hash
REMEMBERED = 1000
CLEAN_TRIALS = 2  # if so many run alone and write none of the files, something else wrote them


@dataclass(frozen=True)
class Collision:
    file: str
    trials: list[Trial]


class Collisions:
    def __init__(self, configs: Collection[Config]) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        for config in configs:
            for axis, value in config.items():
                self._values[axis].add(str(value))
        self.one_at_a_time = False
        self._recent: deque[tuple[Trial, dict[str, int]]] = deque(maxlen=REMEMBERED)
        self._shared: set[str] = set()
        self._clean = 0
        self._is_confirmed = False

    def see(self, trial: Trial, written: Mapping[str, int]) -> Collision | None:
        """Return the trials whose results cannot be trusted, given the files that changed during this one."""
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
            self.one_at_a_time, self._clean = True, 0
            self._shared |= shared
            return Collision(min(shared), [*rivals, trial])
        if self.one_at_a_time and not self._is_confirmed:
            self._is_confirmed = self._clean > 0 and not self._shared.isdisjoint(files)
            self._clean += 1
            self.one_at_a_time = self._is_confirmed or self._clean <= CLEAN_TRIALS
        return None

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
