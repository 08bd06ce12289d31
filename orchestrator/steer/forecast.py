"""How long trials will take, from those that have run and from the task's own guesses."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median

from orchestrator.model.config import Config
from orchestrator.model.values import is_positive
from orchestrator.results.state import RunState, good

MOST_NEIGHBOURS = 100  # the measured configs that an unmeasured one is compared with, the latest ones
MOST_COMPARED = 300  # unmeasured configs; beyond that, a sample of them stands for all


class Forecast:
    def __init__(self, state: RunState, guesses: Mapping[str, float]) -> None:
        """`guesses` holds the seconds that the task expects for each config. It is empty if it has none."""
        self._state, self._guesses = state, guesses

    def seconds(self, keys: Iterable[str]) -> float | None:
        """Return the time of one trial for each of `keys`, added up. None if nothing is known yet."""
        measured, keys = self._measured(), list(keys)
        unmeasured = [key for key in keys if key not in measured]
        known = sum(measured[key] for key in keys if key in measured)
        if not unmeasured:
            return known
        if self._guesses:
            return known + sum(self._guess(key) for key in unmeasured) * self._correction(measured)
        if not measured:
            return None
        sample = unmeasured[:: 1 + len(unmeasured) // MOST_COMPARED]
        neighbours = list(measured.items())[-MOST_NEIGHBOURS:]
        return known + len(unmeasured) * fmean(self._like_neighbour(key, neighbours) for key in sample)

    def spent(self, running: Sequence[tuple[str, float]]) -> float:
        """Return how much of their forecast the trials have used, given each one's key and seconds so far."""
        expected = self.seconds(key for key, _ in running) or 0.0
        return min(expected, sum(seconds for _, seconds in running))

    def is_lower_bound(self, keys: Iterable[str]) -> bool:
        """Return whether the time is likely to be more, since nothing is known of some larger configs."""
        has_unmeasured = any(not self._state.ended(key) for key in keys)
        return bool(self._state.plan.grows) and not self._guesses and has_unmeasured

    def _guess(self, key: str) -> float:
        return self._guesses.get(key) or median(self._guesses.values())  # a search adds configs

    def _measured(self) -> dict[str, float]:
        """Return the mean time of each config that has worked."""
        found = {}
        for key in dict.fromkeys(self._state.changes):
            trials = good(self._state.counted(key) or self._state.screenings(key)).values()
            times = [trial.slot_s for trial in trials if trial.slot_s]
            if times and key in self._state.plan.configs:
                found[key] = fmean(times)
        return found

    def _correction(self, measured: Mapping[str, float]) -> float:
        """Return how much longer than guessed the trials have taken on this hardware."""
        return sum(measured.values()) / sum(map(self._guess, measured)) if measured else 1.0

    def _like_neighbour(self, key: str, neighbours: list[tuple[str, float]]) -> float:
        configs = self._state.plan.configs
        return min(neighbours, key=lambda other: distance(configs[key], configs[other[0]]))[1]


def distance(one: Config, other: Config) -> float:
    """Return how unlike two configs are. A factor of e in a size counts as much as another choice."""
    total = 0.0
    for axis, ours in one.items():
        theirs = other[axis]
        if ours != theirs:
            total += abs(math.log(ours / theirs)) if is_positive(ours) and is_positive(theirs) else 1
    return total
