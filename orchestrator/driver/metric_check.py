"""Stopping a sweep early if no trial gives the metric that it is to rank by."""

from collections.abc import Callable

from orchestrator.analysis.run_data import RunData
from orchestrator.errors import SweepStopped, unknown
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.results.state import RunState

FIRST_RESULTS = 3  # good trials, since one config may rightly lack a metric that the others give


class MetricCheck:
    def __init__(self, state: RunState, results_so_far: Callable[[], RunData]) -> None:
        """`results_so_far` includes the columns from the sweep's `derive`."""
        self._state, self._results_so_far = state, results_so_far
        self._without = 0
        objective = state.plan.question.objective
        self._metric = objective.metric if objective else ""
        self._is_settled = not objective or any(self._has_it(trial) for trial in state.history.counted())

    def _has_it(self, trial: Trial) -> bool:
        if self._state.plan.reads_results:  # the command has checked them itself
            return trial.readout is not None
        return self._metric in trial.metrics or self._metric in trial.columns

    def see(self, trial: Trial) -> None:
        """Take note of a trial that counts. Raise `SweepStopped` once the first few all lack the metric."""
        has_run_well = trial.status is Status.OK or bool(
            trial.metrics
        )  # for a command, lacking it is an error
        if self._is_settled or not has_run_well:
            return
        self._without += 1
        if not self._has_it(trial) and self._without < FIRST_RESULTS:
            return
        self._is_settled = True
        if self._has_it(trial):
            return
        if self._state.plan.reads_results:
            raise SweepStopped(f"the first {FIRST_RESULTS} trials gave no usable results: {trial.error}")
        run_data = self._results_so_far()
        if self._metric not in run_data.kinds:
            names = dict.fromkeys([*trial.metrics, *run_data.metrics])
            raise SweepStopped(
                f"the first {FIRST_RESULTS} trials gave no {self._metric} to rank by: "
                f"{unknown('metric', self._metric, names)}. They are kept"
            )
