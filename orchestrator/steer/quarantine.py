"""Telling a broken GPU from broken configs."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.model.trial import Exclusion, Trial

SUSPICIOUS = 3  # failures in a row
MOST_DOUBLINGS = 8


@dataclass(frozen=True)
class Rerun:
    """Trials that stop counting, and run again."""

    trials: list[Trial]
    reason: str
    message: str | None = None  # for the user


class Quarantine:
    """Closes a place, which is a host and its GPUs, if it fails trials that work elsewhere.

    After several failures in a row the place rests, and one of those configs runs again in another. If it
    works there, the place is set aside for good and none of its failures counts.
    """

    def __init__(self) -> None:
        self.set_aside: dict[str, str] = {}  # why, by place
        self._streaks: dict[str, list[Trial]] = defaultdict(list)  # the failures in a row, by place
        self._last_cause: dict[str, str] = {}  # of a failure, by place
        self._resting: dict[str, str] = {}  # by place: the config that is being tried elsewhere
        self._broken_configs: set[str] = set()  # they have failed in two places

    @property
    def closed(self) -> list[str]:
        """The places that must not run anything now."""
        return [*self.set_aside, *self._resting]

    def reopen(self) -> bool:
        """Put the resting places back to work, as no other can try their configs. Return if any rested."""
        places = list(self._resting)
        self._broken_configs.update(self._resting.values())
        for place in places:
            self._put_back(place)
        return bool(places)

    def see(self, trial: Trial, places: int, given_up: Exclusion | None = None) -> list[Rerun]:
        """Take in a trial that counts, or that was given up. `places` is how many could have run it."""
        has_failed = trial.status.is_broken or given_up is not None
        reruns = []
        for place, key in list(self._resting.items()):
            if key != trial.key or place == trial.place:
                continue
            if has_failed:
                self._broken_configs.add(key)
                self._put_back(place)
            else:
                reruns.append(self._set_aside(place))
        if not has_failed:
            self._streaks.pop(trial.place, None)
        elif trial.key not in self._broken_configs:
            self._streaks[trial.place].append(trial)
            self._last_cause[trial.place] = trial.error or (given_up.reason if given_up else "unknown")
            reruns += self._after_failure(trial, places)
        return reruns

    def _after_failure(self, trial: Trial, places: int) -> list[Rerun]:
        if trial.place in self.set_aside:
            return [Rerun([trial], "its GPU was set aside")]
        streak = self._streaks[trial.place]
        # Each broken config doubles the patience, so that a task that always fails is not all run twice.
        patience = SUSPICIOUS * 2 ** min(len(self._broken_configs), MOST_DOUBLINGS)
        has_another_place = places - len(self.closed) > 1
        if trial.place in self._resting or len(streak) < patience or not has_another_place:
            return []
        self._resting[trial.place] = trial.key
        of_this_config = [other for other in streak if other.key == trial.key]
        return [Rerun(of_this_config, "run again elsewhere, to check its GPU")]

    def _put_back(self, place: str) -> None:
        del self._resting[place]
        self._streaks.pop(place, None)

    def _set_aside(self, place: str) -> Rerun:
        del self._resting[place]
        self.set_aside[place] = f"it fails trials that work elsewhere ({self._last_cause[place]})"
        message = f"Set aside {place}: {self.set_aside[place]}"
        return Rerun(self._streaks.pop(place, []), "its GPU was set aside", message)
