"""Telling the user of warm-ups. A slot runs the trial again itself, so that it stays beside its baseline."""

from orchestrator.driver.guards.guard import Actions, Guard, Notify
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.trial import Trial


class FirstWarmUp(Guard):
    def __post_init__(self) -> None:
        self._has_told = False

    def arriving(self, trial: Trial) -> Actions:
        if trial.columns.get(CACHE) == CacheState.WARM_UP and not self._has_told:
            self._has_told = True
            yield Notify(
                "A trial that fills a compiler cache is a warm-up, and runs again. "
                "--cold measures with empty caches."
            )
