"""The dispatcher: hands blocks to Tune, saves what comes back, and does what the guards say."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from orchestrator.driver.cluster_state import AssignedBlock, ClusterState
from orchestrator.driver.guards.guard import (
    Actions,
    Guard,
    Notify,
    Record,
    Rerun,
    Rest,
    Serialise,
    SetAside,
    Stop,
    TakeTurns,
)
from orchestrator.driver.job import Job
from orchestrator.driver.neighbours import Neighbours
from orchestrator.driver.run_writer import RunWriter
from orchestrator.model.columns import LANES
from orchestrator.model.output import OutputCheck, Pairing
from orchestrator.model.plan import Plan
from orchestrator.model.trial import FIRST_SCREENING, Activity, Block, Exclusion, Trial, TrialSpec
from orchestrator.results.state import RunState, good
from orchestrator.slot.events import ArtifactPart, Disturbed, Event, Finished, Refusal, SlotLoss
from orchestrator.slot.settings import MOST_LANES, BlockRequest, Screening
from orchestrator.steer.forecast import Forecast
from orchestrator.terminal.progress import Progress, Remaining

STARTS_IN_A_TURN = 10  # where sweeps take turns, each keeps the slots for this many times what a start takes


class Dispatcher:
    def __init__(
        self, job: Job, writer: RunWriter, cluster: ClusterState, progress: Progress, guards: Sequence[Guard]
    ) -> None:
        self._job, self._writer, self._state = job, writer, writer.state
        self._cluster, self._progress, self._guards = cluster, progress, guards
        self._planner, self._forecast = job.planner(writer.state), Forecast(writer.state, job.guesses)
        self._neighbours = Neighbours(cluster, progress.notice)
        self._is_stopped, self._most_lanes = False, MOST_LANES
        work = (one for trial in writer.state.history.trials.values() for one in trial.work)
        self._peaks = {one.peaks.hardware: one.peaks for one in work if one.peaks}

    def next_request(self) -> BlockRequest | None:
        """Return the next block, if there is one and the cluster has room for it."""
        cluster = self._cluster
        if self.must_stop() or self._neighbours.is_handing_over:
            return None
        if self._job.strategy.configs_left() and any(map(cluster.has_room, cluster.reserved)):
            self._add_configs(self._planner.batch)
        if not (block := self._planner.next_block(cluster.slots, cluster.has_room)):
            return None
        cluster.assign(block)
        return self._request(block)

    def extension(self, block_id: str, count: int) -> BlockRequest | None:
        """Return up to so many more screenings for a running block, chosen from the latest results."""
        assignment = self._cluster.assignments[block_id]
        if self.must_stop() or assignment.gives_way or self._is_limited():
            return None
        self._add_configs(count)
        specs = self._planner.extend(assignment.block, count)
        return self._request(replace(assignment.block, specs=specs)) if specs else None

    def _request(self, block: Block) -> BlockRequest:
        cluster = self._cluster
        paired, configs = pairings(self._state, block.specs), self._state.plan.configs
        keys = [spec.key for spec in block.specs] + [one.baseline for one in paired.values() if one.baseline]
        return BlockRequest(
            block=block,
            pairings=paired,
            configs={key: configs[key] for key in keys},
            calls={key: self._job.call(key, configs[key]) for key in keys},
            reserved=cluster.reserved[block.resources],
            hardware=cluster.models.get(block.resources.kind),
            set_aside=cluster.closed,
            ranks={key: self._job.needs[key].resources.ranks for key in keys},
            peaks=dict(self._peaks),
            screening=self._screening(keys, block.specs) if block.specs[0].is_screening else None,
            repeats_take_turns=cluster.repeats_take_turns,
            ray_cpus=tuple(map(cluster.capacity.ray_cpus, cluster.reserved[block.resources].on_nodes())),
        )

    def _is_limited(self) -> bool:
        """Configs that write one file, or that the user has limited, must not run at the same time."""
        return bool(self._cluster.limit or self._cluster.repeats_take_turns)

    def _screening(self, keys: list[str], specs: list[TrialSpec]) -> Screening:
        screening = screening_of(self._state.plan, keys, 1 if self._is_limited() else self._most_lanes)
        return replace(screening, left_s=self._time_for(specs))

    def _time_for(self, specs: Iterable[TrialSpec]) -> float:
        """Return how long these trials may take. Only new variants can be done without."""
        baselines = self._state.plan.baselines_in_use
        if any(spec.repeat != FIRST_SCREENING or spec.key in baselines for spec in specs):
            return math.inf
        return self._job.strategy.search_left_s()

    def left_s(self, block: str) -> float:
        """Return how much longer a running block may take, which may not have been known when it began."""
        return self._time_for(self._cluster.assignments[block].remaining)

    def started(self, block: str) -> None:
        self._cluster.assignments[block].started = True
        self._cluster.failed_starts = 0

    def doing(self, block: str, place: str, activity: Activity | None) -> None:
        self._progress.running(block, place, activity)

    def heard(self, block: str, place: str, event: Event | None) -> bool:
        """Act on an event from a slot, or on its heartbeat. Return whether the block goes on."""
        cluster, assignment = self._cluster, self._cluster.assignments[block]
        if isinstance(event, Finished):
            event = self._save(assignment, event)
        elif isinstance(event, ArtifactPart):
            self._writer.folder.append(f"artifacts/{event.trial}/{event.name}", event.data)
        elif isinstance(event, OutputCheck):
            self._writer.check(event)
        elif isinstance(event, Disturbed):
            self._writer.exclude([self.saved(event.trial)], event.reason)
        if event:
            self._ask(lambda guard: guard.heard(event))
        if isinstance(event, Finished):
            if assignment.current:  # a slot tells only of trials that take a while
                self._progress.running(block, place, Activity(assignment.current))
            return place not in cluster.closed and not (cluster.limit and cluster.active() > cluster.limit)
        if isinstance(event, Refusal):
            assignment.parked_at = event.place
            self._release(assignment, None)
        return not assignment.parked_at or place in cluster.closed

    def gives_way(self, block: str) -> bool:
        """After a trial, return whether its slot is to be ended, for a sweep that waits."""
        turn_s = STARTS_IN_A_TURN * self._planner.start_s
        return self._neighbours.give_way(self._cluster.assignments[block], turn_s)

    def saved(self, trial_id: str) -> Trial:
        """Return a trial as the journal has it."""
        return self._state.history.trials[trial_id]

    def ended(self, block: str, loss: SlotLoss | None) -> None:
        assignment = self._cluster.remove(block)
        self._progress.ended(block)
        self._cluster.failed_starts += bool(loss) and not assignment.started
        if not assignment.parked_at:
            self._release(assignment, None if assignment.gives_way or self.must_stop() else loss)

    def must_stop(self) -> bool:
        """Return whether a guard has ended the sweep."""
        self._ask(lambda guard: guard.polled())
        return self._is_stopped

    def is_over(self) -> bool:
        """Return whether the sweep has ended. Tune asks at every step, so this also updates the progress."""
        if self.must_stop():
            return True
        self._progress.update(self._remaining)
        self._neighbours.update()
        idle_s = self._cluster.idle_s()
        if not (self._cluster.active() or self._planner.has_work or self._job.strategy.configs_left()):
            return True
        if self._cluster.is_stalled(idle_s):
            self._ask(lambda guard: guard.stalled())
        self._cluster.explain_wait(idle_s)
        return False

    def _add_configs(self, count: int) -> None:
        """Add so many configs, and more until one needs a trial: it may be too large to run."""
        strategy, state, planner = self._job.strategy, self._state, self._planner
        strategy.slots = min(map(self._cluster.slots, self._cluster.reserved)) or 1
        while strategy.configs_left() and not planner.has_first_trials:
            before = state.plan
            planner.add(self._job.demands(strategy.grow(count, self._job.admit)))
            if not strategy.configs_left():
                planner.reconsider(state.plan.configs)
            if state.plan is before:
                return
            self._writer.adopt(state.plan)
            self._progress.plan = state.plan

    def _save(self, assignment: AssignedBlock, finished: Finished) -> Finished:
        """Return the event as it was saved."""
        trial = finished.trial.with_peaks(self._peaks)  # two nodes may each have measured them
        exclusion = self._ask(lambda guard: guard.arriving(trial), trial) or finished.exclusion
        trial = self._writer.add(trial, exclusion, finished.log, finished.artifacts)
        seconds = trial.columns.get("trial__wall_s") or 0.0
        self._planner.observe(seconds, trial.columns.get(LANES))
        self._progress.finished(trial, exclusion)
        if not exclusion:
            if not assignment.done:
                start_s = time.monotonic() - assignment.could_start - seconds
                self._planner.start_s = max(self._planner.start_s, start_s)
            self._cluster.note_hardware([trial])
            self._ask(lambda guard: guard.counted(trial))
        if not finished.exclusion or finished.exclusion.gave_up:  # or else its slot tries it again
            assignment.count(TrialSpec(trial.key, trial.repeat))
        return replace(finished, trial=trial, exclusion=exclusion)

    def _release(self, assignment: AssignedBlock, loss: SlotLoss | None) -> None:
        """Take note that a block runs no further. What it has left undone is wanted again."""
        if loss and assignment.started and assignment.current and assignment.current.is_screening:
            self._most_lanes = max(1, self._most_lanes // 2)  # together they may have taken too much memory
        self._ask(lambda guard: guard.ended(assignment, loss))
        self._planner.release(assignment.block)

    def _ask(self, question: Callable[[Guard], Actions], unsaved: Trial | None = None) -> Exclusion | None:
        """Do what each guard answers. Return why the trial that is `unsaved` must not count, if so."""
        cluster, exclusion = self._cluster, None
        for guard in self._guards:
            for action in question(guard):
                match action:
                    case Rerun(trials, reason):
                        saved = [trial for trial in trials if trial is not unsaved]
                        exclusion = exclusion or (Exclusion(reason) if len(saved) < len(trials) else None)
                        self._writer.exclude(saved, reason)
                        self._planner.reconsider(trial.key for trial in saved)
                    case SetAside(place, reason) if place not in cluster.set_aside:
                        cluster.set_aside[place] = reason
                        self._progress.notice(f"Set aside {place}: {reason}")
                    case Rest(place, is_on):
                        (cluster.resting.add if is_on else cluster.resting.discard)(place)
                    case Serialise(is_on):
                        (cluster.serialised_by.add if is_on else cluster.serialised_by.discard)(guard)
                    case TakeTurns():
                        cluster.repeats_take_turns = True
                    case Record(OutputCheck() as check):
                        self._writer.check(check)
                    case Record(Trial() as trial):
                        self._progress.finished(self._writer.add(trial))
                    case Notify(text):
                        self._progress.notice(text)
                    case Stop(error):
                        self._is_stopped = True
                        if error:
                            raise error
        return exclusion

    def _remaining(self) -> Remaining:
        """Return the trials that are known to be needed, and how long they will take on this cluster."""
        state, policy = self._state, self._state.plan.policy
        done = sum(len(state.ended(key)) for key in state.plan.configs)
        specs = self._planner.remaining()
        unchosen = self._job.strategy.configs_left() * (1 if policy.screens else policy.fewest)
        keys = [spec.key for spec in specs]
        work_s = self._forecast.seconds(keys) if keys else None
        if work_s is None:
            return Remaining(done, len(keys) + unchosen, None, True)
        blocks = len({(state.plan.workload_of(spec.key), spec.repeat) for spec in specs}) + unchosen
        slots = min(self._cluster.slots(resources) for resources in self._cluster.reserved)
        work_s *= 1 + unchosen / len(keys)
        work_s -= self._forecast.spent(self._progress.seconds_so_far(specs))
        seconds = work_s / max(1, min(slots, blocks))
        if tuning := state.plan.tuning:
            return Remaining(done, len(keys) + unchosen, tuning.seconds - state.clock(), False)
        return Remaining(
            done, len(keys) + unchosen, seconds, not policy.repeats or self._forecast.is_lower_bound(keys)
        )


def screening_of(plan: Plan, keys: list[str], most_lanes: int) -> Screening:
    rivalries = {key: plan.rivalry_of(key) for key in keys if key not in plan.baselines_in_use}
    return Screening(most_lanes, plan.question.judged, rivalries)


def pairings(state: RunState, specs: Iterable[TrialSpec]) -> dict[TrialSpec, Pairing]:
    return {spec: pairing(state, spec) for spec in specs}


def pairing(state: RunState, spec: TrialSpec) -> Pairing:
    seed, baseline = state.plan.seed_of(spec.key, spec.repeat), state.plan.pairs.get(spec.key)
    if not baseline:
        return Pairing(seed)
    earlier = good(state.ended(baseline)).get(spec.repeat)
    known = earlier.outputs if earlier and earlier.columns.get("trial__seed") == seed else {}
    status, _ = state.status(baseline)
    has_failed = status.is_failure and state.halted(baseline) and not known
    return Pairing(
        seed, baseline, known, f"its baseline ended with the status {status}" if has_failed else None
    )
