"""Keeping out the trials that SIGTERM or SIGHUP may have cut short.

A trainer often answers such a signal by stopping early and reporting as usual, and a server by exiting. Only
the time tells those trials from whole ones.
"""

import time
from collections import deque

from orchestrator.driver.guards.guard import (
    Actions,
    Guard,
    Rerun,
    Stop,
)
from orchestrator.model.trial import Trial

LEAD_S = 1.0  # by which a signal for every process may reach a trial before it reaches the driver


class ShortenedTrials(Guard):
    def __post_init__(self) -> None:
        self._recent: deque[tuple[float, str]] = deque()  # when each trial arrived, and its id

    def arriving(self, trial: Trial) -> Actions:
        if self.interruption.terminating_signal:
            yield self._rerun([trial])
            return
        now = time.monotonic()
        while self._recent and self._recent[0][0] < now - LEAD_S:
            self._recent.popleft()
        self._recent.append((now, trial.id))

    def polled(self) -> Actions:
        """After a signal, stop. Exclude the trials that arrived just before it, if they were sent it too."""
        if not self.interruption.is_set():
            return
        suspects = {one for arrived, one in self._recent if arrived >= self.interruption.time - LEAD_S}
        self._recent.clear()
        if suspects and self.interruption.reached_every_process():
            yield self._rerun([trial for trial in self.state.history.counted() if trial.id in suspects])
        yield Stop()

    def _rerun(self, trials: list[Trial]) -> Rerun:
        return Rerun(trials, f"{self.interruption.terminating_signal} may have cut it short")
