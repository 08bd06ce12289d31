"""A guard against comparing set-ups that were given different work."""

from orchestrator.driver.guards.guard import Actions, Guard, Stop
from orchestrator.errors import SweepStopped
from orchestrator.model.config import identity
from orchestrator.model.trial import Trial
from orchestrator.model.values import is_number


class UnlikeWork(Guard):
    """Stops a sweep once rivals that differ only in their set-up disagree in a metric of `alike`."""

    def __post_init__(self) -> None:
        self._first: dict[tuple[str, str, str], Trial] = {}
        self._earlier = list(self.state.history.counted()) if self.state.plan.question.alike else []

    def polled(self) -> Actions:
        """A resumed sweep must not go on to the verdict that its first start refused."""
        while self._earlier:
            yield from self.counted(self._earlier.pop())

    def counted(self, trial: Trial) -> Actions:
        plan = self.state.plan
        for metric, remedy in plan.question.alike.items():
            if trial.key not in plan.configs or not is_number(own := trial.metrics.get(metric)):
                continue
            work = identity([trial.config[axis] for axis in plan.axes if axis not in (plan.setup_axes or ())])
            first = self._first.setdefault((metric, plan.rivalry_of(trial.key), work), trial)
            if first.key != trial.key and (other := first.metrics[metric]) != own:
                one, two = plan.label(first.config), plan.label(trial.config)
                yield Stop(
                    SweepStopped(f"{metric} is {other:.6g} for {one} and {own:.6g} for {two}: {remedy}")
                )
