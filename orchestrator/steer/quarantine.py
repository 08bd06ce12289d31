"""Telling a broken GPU from broken configs."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.model.trial import Exclusion, Trial

SUSPICIOUS = 3  # failures in a row


@dataclass(frozen=True)
class Ruling:
    rerun: list[Trial]  # these stop counting, and run again
    reason: str
    message: str | None = None


class Quarantine:
    """After several failures in a row a place rests, and one of those trials runs again elsewhere. If it
    works there, the place is set aside for good and none of its failures counts."""

    def __init__(self) -> None:
        self.set_aside: dict[str, str] = {}  # place -> why
        self._streaks: dict[str, list[Trial]] = defaultdict(list)
        self._last_cause: dict[str, str] = {}  # of a failure, by place
        self._on_trial: dict[str, str] = {}  # resting place -> the config that decides
        self._guilty_configs: set[str] = set()  # they have failed in two places

    @property
    def closed(self) -> list[str]:
        return [*self.set_aside, *self._on_trial]

    def reopen(self) -> bool:
        """Put resting places back to work, when no other can give the answer. False if none is resting."""
        resting = list(self._on_trial)
        self._guilty_configs.update(self._on_trial.values())
        for place in resting:
            self._acquit(place)
        return bool(resting)

    def judge(self, trial: Trial, places: int, given_up: Exclusion | None = None) -> list[Ruling]:
        """Take in a trial that counts, or that was given up. `places` is how many could have run it."""
        failed = trial.status.is_broken or given_up is not None
        rulings = []
        for place in [p for p, key in self._on_trial.items() if key == trial.key and p != trial.place]:
            if failed:
                self._guilty_configs.add(trial.key)
                self._acquit(place)
            else:
                rulings.append(self._convict(place))
        if not failed:
            self._streaks.pop(trial.place, None)
        elif trial.key not in self._guilty_configs:
            streak = self._streaks[trial.place]
            streak.append(trial)
            self._last_cause[trial.place] = trial.error or (given_up.reason if given_up else "unknown")
            if trial.place in self.set_aside:
                rulings.append(Ruling([trial], "its GPU was set aside"))
            elif self._suspect(trial.place, streak) and places - len(self.closed) > 1:
                self._on_trial[trial.place] = trial.key
                same = [other for other in streak if other.key == trial.key]
                rulings.append(Ruling(same, "run again elsewhere, to check its GPU"))
        return rulings

    def _suspect(self, place: str, streak: list[Trial]) -> bool:
        # Each acquittal doubles the patience, so that a task that always fails is not run twice throughout.
        return place not in self._on_trial and len(streak) >= SUSPICIOUS * 2 ** min(
            len(self._guilty_configs), 8
        )

    def _acquit(self, place: str) -> None:
        del self._on_trial[place]
        self._streaks.pop(place, None)

    def _convict(self, place: str) -> Ruling:
        del self._on_trial[place]
        streak = self._streaks.pop(place, [])
        last = self._last_cause[place]
        self.set_aside[place] = f"it fails trials that work elsewhere ({last})"
        return Ruling(streak, "its GPU was set aside", f"Set aside {place}: {self.set_aside[place]}")
