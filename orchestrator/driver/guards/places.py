"""Guards against places that differ from the others, break their trials, or lose their slots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from orchestrator.driver.cluster_state import AssignedBlock
from orchestrator.driver.guards.guard import Actions, Guard, Notify, Record, Rerun, Rest, SetAside, Stop
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.columns import GPU_LINKS
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.slot.events import Event, Finished, Refusal, SlotLoss

REMEDY = "Use a new --out, or pass --allow-changes to mix old and new trials"
SUSPICIOUS = 3  # failures in a row
MOST_DOUBLINGS = 8
LOSSES_OF_ONE_TRIAL = 5  # then it is the config that takes its slot down
FAILED_STARTS = 20  # in a row, and two more for each slot


class Consistency(Guard):
    """Keeps trials from other hardware, other links between GPUs or other libraries out of one estimate."""

    def __post_init__(self) -> None:
        self._versions = versions_of(self.state.history.counted())

    def arriving(self, trial: Trial) -> Actions:
        changes = changed(self._versions[trial.environment], trial.versions)
        links = trial.columns.get(GPU_LINKS)
        if (
            trial.hardware
            and (model := self.cluster.models.get(trial.kind, trial.hardware)) != trial.hardware
        ):
            reason = f"it is a {trial.hardware}, and this run's trials ran on a {model}"
        elif links and (usual := self.cluster.links.get(trial.gpu_layout, links)) != links:
            reason = f"its GPUs' links are {links}, and those of this run's trials are {usual}"
        elif changes and not self.options.allow_changes:
            reason = f"its libraries differ from those of this run's trials ({changes}). {REMEDY}"
        else:
            return ()
        return Rerun([trial], reason), SetAside(trial.place, reason)

    def counted(self, trial: Trial) -> Actions:
        self._versions[trial.environment] |= versions_of([trial])[trial.environment]
        return ()


def versions_of(trials: Iterable[Trial]) -> dict[str, dict[str, str]]:
    """Return the libraries of the good trials, by environment."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for trial in trials:
        if trial.status is Status.OK:
            found[trial.environment] |= trial.versions
    return found


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    names = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
    return ", ".join(f"{name} {old[name]} → {new[name]}" for name in names)


class Quarantine(Guard):
    """Closes a place if its slot refuses to run there, or if it fails trials that work elsewhere.

    After several failures in a row the place rests, and one of those configs runs again in another. If it
    works there, the place is set aside for good and none of its failures counts.
    """

    def __post_init__(self) -> None:
        self._streaks: dict[str, list[Trial]] = defaultdict(list)  # the failures in a row, by place
        self._last_cause: dict[str, str] = {}  # of a failure, by place
        self._resting: dict[str, str] = {}  # by place: the config that is being tried elsewhere
        self._broken_configs: set[str] = set()  # they have failed in two places
        self._has_run = False

    def heard(self, event: Event) -> Actions:
        if isinstance(event, Refusal):
            if event.bad_input and not self._has_run:
                yield Stop(BadInput(event.reason))
            elif event.reason:
                yield SetAside(event.place, event.reason)
        elif isinstance(event, Finished) and (not event.exclusion or event.exclusion.gave_up):
            self._has_run = True
            yield from self._see(event.trial, event.exclusion.reason if event.exclusion else None)

    def stalled(self) -> Actions:
        """Put the resting places back to work, as no other can try their configs. With none, give up."""
        cluster = self.cluster
        parked = {one.parked_at for one in cluster.assignments.values() if one.parked_at}
        if self._resting:
            self._broken_configs.update(self._resting.values())
            yield from map(self._put_back, list(self._resting))
        elif parked <= cluster.set_aside.keys() and not (
            cluster.capacity.addable or cluster.capacity.joining
        ):
            place, reason = next(reversed(cluster.set_aside.items()))
            error = SweepStopped if self._has_run else BadInput
            yield Stop(error(f"nothing is left to run on. {place}: {reason}"))

    def _see(self, trial: Trial, why_given_up: str | None) -> Actions:
        has_failed = trial.status.is_broken or why_given_up is not None
        for place, key in list(self._resting.items()):
            if key != trial.key or place == trial.place:
                continue
            if has_failed:
                self._broken_configs.add(key)
            else:
                yield SetAside(place, f"it fails trials that work elsewhere ({self._last_cause[place]})")
                yield Rerun(self._streaks[place], "its GPU was set aside")
            yield self._put_back(place)
        if not has_failed:
            self._streaks.pop(trial.place, None)
        elif trial.key not in self._broken_configs:
            self._streaks[trial.place].append(trial)
            self._last_cause[trial.place] = trial.error or why_given_up or "unknown"
            yield from self._after_failure(trial)

    def _after_failure(self, trial: Trial) -> Actions:
        cluster, streak = self.cluster, self._streaks[trial.place]
        # Each broken config doubles the patience, so that a task that always fails is not all run twice.
        patience = SUSPICIOUS * 2 ** min(len(self._broken_configs), MOST_DOUBLINGS)
        places = cluster.places(cluster.assignments[trial.block].block.resources)
        if trial.place in cluster.set_aside:
            yield Rerun([trial], "its GPU was set aside")
        elif (
            trial.place not in self._resting and len(streak) >= patience and places - len(cluster.closed) > 1
        ):
            self._resting[trial.place] = trial.key
            yield Rest(trial.place, True)
            yield Rerun(
                [one for one in streak if one.key == trial.key], "run again elsewhere, to check its GPU"
            )

    def _put_back(self, place: str) -> Rest:
        del self._resting[place]
        self._streaks.pop(place, None)
        return Rest(place, False)


class LostSlots(Guard):
    """Handles the death of a block's slot or node. Its trial is blamed only if that keeps happening."""

    def __post_init__(self) -> None:
        self._losses: Counter[TrialSpec] = Counter()

    def ended(self, assignment: AssignedBlock, loss: SlotLoss | None) -> Actions:
        block, plan = assignment.block, self.state.plan
        if loss and not assignment.started:
            if self.cluster.failed_starts > FAILED_STARTS + 2 * self.cluster.slots(block.resources):
                question = "is raysweep installed on every node?"
                yield Stop(SweepStopped(f"Ray cannot start a slot; {question} {loss.reason}"))
        elif loss and (spec := assignment.current):
            config = plan.configs[spec.key]
            self._losses[spec] += 1
            if self._losses[spec] < LOSSES_OF_ONE_TRIAL:
                yield Notify(f"A slot was lost; {plan.label(config)} runs again.")
            else:
                error = f"its slot was lost {LOSSES_OF_ONE_TRIAL} times while it ran: {loss.reason}"
                yield Record(
                    Trial(spec.new_trial_id(), spec.key, config, spec.repeat, block.id, loss.status, error)
                )
