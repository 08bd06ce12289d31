"""The dispatcher: hands blocks to Tune, and acts on what comes back."""

import time
from collections import Counter

from orchestrator.driver.cluster_state import EXPLAIN_AFTER_S, Assignment, ClusterState
from orchestrator.driver.config_source import ConfigSource
from orchestrator.driver.consistency import Consistency
from orchestrator.driver.interruption import Interruption
from orchestrator.driver.job import Job
from orchestrator.driver.metric_check import MetricCheck
from orchestrator.driver.neighbours import Neighbours
from orchestrator.driver.pairing import LooseEnds, pairings
from orchestrator.driver.run_writer import RunWriter
from orchestrator.driver.shortened import ShortenedTrials
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.output import Agreement, OutputCheck
from orchestrator.model.trial import Activity, Exclusion, Trial, TrialSpec
from orchestrator.slot.events import Disturbed, Event, Finished, Refusal, SlotLoss
from orchestrator.slot.settings import BlockRequest
from orchestrator.steer.collisions import Collisions
from orchestrator.steer.forecast import Forecast
from orchestrator.steer.planner import Planner
from orchestrator.steer.quarantine import Quarantine
from orchestrator.terminal.progress import Progress, Remaining

LOSSES_OF_ONE_TRIAL = 5  # then it is the config that takes its slot down
FAILED_STARTS = 20  # in a row, and two more for each slot
STARTS_IN_A_TURN = 10  # where sweeps take turns, each keeps the slots for this many times what a start takes
MOST_WARNINGS = 10  # that are shown while the sweep runs


class Dispatcher:
    def __init__(
        self,
        writer: RunWriter,
        planner: Planner,
        job: Job,
        cluster: ClusterState,
        consistency: Consistency,
        progress: Progress,
        config_source: ConfigSource,
        forecast: Forecast,
        metric_check: MetricCheck,
        neighbours: Neighbours,
        interruption: Interruption,
        shortened: ShortenedTrials,
    ) -> None:
        self._neighbours = neighbours
        self._forecast = forecast
        self._metric_check = metric_check
        self._config_source = config_source
        self.interrupted, self._shortened = interruption, shortened
        self._writer, self._planner, self._cluster = writer, planner, cluster
        self._job, self._consistency, self._progress = job, consistency, progress
        self._quarantine, self._loose_ends = Quarantine(), LooseEnds(writer)
        # Whoever sets --max-parallel has decided what may run side by side.
        self._collisions = None if cluster.max_parallel else Collisions(writer.state.plan.configs.values())
        self._losses: Counter[TrialSpec] = Counter()
        self._failed_starts = self._counted = 0
        self._warned: set[str] = set()
        self._said_of_outputs: set[str] = set()

    def next_request(self) -> BlockRequest | None:
        """Return the next block, if there is one and the cluster has room for it."""
        cluster = self._cluster
        if self.interrupted.is_set() or self._neighbours.is_handing_over:
            return None
        if self._config_source.left() and any(map(cluster.has_room, cluster.reserved)):
            self._config_source.top_up()
        if not (block := self._planner.next_block(cluster.slots, cluster.has_room)):
            return None
        cluster.assign(block)
        paired = pairings(self._writer.state, block.specs)
        keys = [spec.key for spec in block.specs] + [one.baseline for one in paired.values() if one.baseline]
        return BlockRequest(
            block=block,
            pairings=paired,
            configs={key: self._writer.state.plan.configs[key] for key in keys},
            calls={key: self._job.call(key, self._writer.state.plan.configs[key]) for key in keys},
            reserved=cluster.reserved[block.resources],
            hardware=self._consistency.hardware.get(block.resources.kind),
            set_aside=self._quarantine.closed,
            ray_cpus=tuple(map(cluster.capacity.ray_cpus, cluster.reserved[block.resources].on_nodes())),
        )

    def started(self, block: str) -> None:
        self._cluster.assignments[block].started = True
        self._failed_starts = 0

    def doing(self, block: str, place: str, activity: Activity | None) -> None:
        self._progress.running(block, place, activity)

    def heard(self, block: str, place: str, event: Event | None) -> bool:
        """Act on an event from a slot, or on its heartbeat. Return whether the block goes on."""
        assignment = self._cluster.assignments[block]
        if isinstance(event, Finished):
            self._record(assignment, event)
            self._check_collision(event)
            for spec in assignment.block.specs[assignment.done :][
                :1
            ]:  # a slot tells only of trials that take a while
                self._progress.running(block, place, Activity(spec))
            limit = self._cluster.max_parallel
            return place not in self._quarantine.closed and not (limit and self._cluster.active() > limit)
        if isinstance(event, OutputCheck):
            self._writer.check(event)
            self._show_outputs(self.saved(event.trial))
        if isinstance(event, Disturbed):
            self._writer.exclude([self.saved(event.trial)], event.reason)
        if isinstance(event, Refusal):
            self._refused(assignment, event)
        return not assignment.parked_at or place in self._quarantine.closed

    def gives_way(self, block: str) -> bool:
        """After a trial, return whether its slot is to be ended, for a sweep that waits."""
        return self._neighbours.give_way(
            self._cluster.assignments[block], STARTS_IN_A_TURN * self._planner.start_s
        )

    def saved(self, trial_id: str) -> Trial:
        """Return a trial as the journal has it."""
        return self._writer.state.history.trials[trial_id]

    def ended(self, block: str, loss: SlotLoss | None) -> None:
        assignment = self._cluster.remove(block)
        self._progress.ended(block)
        if not assignment.parked_at:
            if loss and not assignment.gives_way and not self.interrupted.is_set():
                self._lost(assignment, loss)
            self._release(assignment)

    def is_over(self) -> bool:
        """Return whether the sweep has ended. Tune asks at every step, so this also updates the progress."""
        if self.interrupted.is_set():
            self._shortened.withdraw()
            return True
        cluster = self._cluster
        self._progress.update(self._remaining)
        self._neighbours.update()
        idle_s = cluster.idle_s()
        active = [assignment for assignment in cluster.assignments.values() if not assignment.parked_at]
        if not (active or self._planner.has_work or self._config_source.left()):
            return True
        if len(active) < len(cluster.assignments) and not any(assignment.started for assignment in active):
            demands = [assignment.block.resources for assignment in active or cluster.assignments.values()]
            nowhere_else = (
                not any(map(cluster.has_room, demands)) if not active else idle_s > 4 * EXPLAIN_AFTER_S
            )
            can_grow = cluster.capacity.addable or cluster.capacity.joining
            if nowhere_else and not self._quarantine.reopen() and self._all_set_aside() and not can_grow:
                raise self._dead_end()
        cluster.explain_wait(idle_s)
        return False

    def _remaining(self) -> Remaining:
        """Return the trials that are known to be needed, and how long they will take on this cluster."""
        state, policy = self._writer.state, self._writer.state.plan.policy
        done = sum(len(state.counted(key)) for key in state.plan.configs)
        specs = self._planner.remaining()
        unchosen = self._config_source.left() * policy.fewest
        keys = [spec.key for spec in specs]
        work_s = self._forecast.seconds(keys) if keys else None
        if work_s is None:
            return Remaining(done, len(keys) + unchosen, None, True)
        workload_of = self._writer.state.plan.workload_of
        blocks = len({(workload_of(spec.key), spec.repeat) for spec in specs}) + unchosen
        slots = min(self._cluster.slots(resources) for resources in self._cluster.reserved)
        work_s *= 1 + unchosen / len(keys)
        work_s -= self._forecast.spent(self._progress.seconds_so_far(specs))
        seconds = work_s / max(1, min(slots, blocks))
        return Remaining(
            done, len(keys) + unchosen, seconds, not policy.repeats or self._forecast.is_lower_bound(keys)
        )

    def _all_set_aside(self) -> bool:
        parked = (one.parked_at for one in self._cluster.assignments.values() if one.parked_at)
        return all(place in self._quarantine.set_aside for place in parked)

    def _dead_end(self) -> Exception:
        place, reason = next(reversed(self._quarantine.set_aside.items()))
        return (SweepStopped if self._counted else BadInput)(f"nothing is left to run on. {place}: {reason}")

    def _record(self, assignment: Assignment, finished: Finished) -> None:
        exclusion = self._shortened.see(finished.trial) or finished.exclusion
        if conflict := self._consistency.conflict(finished.trial):
            exclusion = Exclusion(conflict)
            self._set_aside(finished.trial.place, conflict)
        trial = self._writer.add(finished.trial, exclusion, finished.log, finished.artifacts)
        if not exclusion:
            self._consistency.accept(trial)
            self._show_warnings(trial)
            self._show_outputs(trial)
            self._metric_check.see(trial)
        self._observe_times(assignment, trial, exclusion)
        self._progress.finished(trial, exclusion)
        if exclusion and not exclusion.gave_up:
            return
        self._counted += 1
        assignment.done = assignment.block.specs.index(TrialSpec(trial.key, trial.repeat)) + 1
        places = self._cluster.places(assignment.block.resources)
        for rerun in self._quarantine.see(trial, places, exclusion):
            self._writer.exclude(rerun.trials, rerun.reason)
            self._planner.reconsider(trial.key for trial in rerun.trials)
            if rerun.message:
                self._progress.notice(rerun.message)

    def _observe_times(self, assignment: Assignment, trial: Trial, exclusion: Exclusion | None) -> None:
        """Tell the planner how long a trial takes, and how long a slot takes to get to its first."""
        seconds = trial.columns.get("trial__wall_s") or 0.0
        self._planner.observe(seconds)
        if not assignment.done and not exclusion:
            start_s = time.monotonic() - assignment.could_start - seconds
            self._planner.start_s = max(self._planner.start_s, start_s)

    def _check_collision(self, finished: Finished) -> None:
        """Run trials again, one at a time, if they wrote the same file side by side."""
        if not self._collisions or finished.written is None:
            return
        if collision := self._collisions.see(finished.trial, finished.written):
            counted = {trial.id: trial for trial in self._writer.state.history.counted()}
            spoilt = [counted[trial.id] for trial in collision.trials if trial.id in counted]
            self._writer.exclude(spoilt, f"{collision.file} was written while another config ran beside it")
            self._planner.reconsider(trial.key for trial in spoilt)
            if not self._cluster.max_parallel:
                self._progress.notice(
                    f"{collision.file} changed while several configs ran. They run again, one at a time. "
                    "Write it under {trial__dir}, or pass --max-parallel N if sharing it is harmless."
                )
        self._cluster.max_parallel = 1 if self._collisions.one_at_a_time else None

    def _show_warnings(self, trial: Trial) -> None:
        """Show each warning when it first occurs, while the user can still stop the sweep and act on it."""
        for warning in trial.warnings:
            if warning not in self._warned and len(self._warned) < MOST_WARNINGS:
                self._warned.add(warning)
                self._progress.notice(f"A trial warned: {warning}.")

    def _show_outputs(self, trial: Trial) -> None:
        """Say so when a config's output first turns out to be wrong, or cannot be compared."""
        state = self._writer.state
        finding = state.output_findings(trial.key).get(trial.repeat)
        if not finding or finding.is_awaited or finding.agreement is Agreement.AGREES:
            return
        if finding.agreement is Agreement.DIFFERS:
            subject, text = trial.key, f"wrong: {state.plan.label(trial.config)}: {finding.reason}"
        else:
            subject, text = str(finding.reason), f"An output was not checked: {finding.reason}."
        if subject not in self._said_of_outputs and len(self._said_of_outputs) < MOST_WARNINGS:
            self._said_of_outputs.add(subject)
            self._progress.notice(text)

    def _refused(self, assignment: Assignment, refusal: Refusal) -> None:
        if refusal.bad_input and not self._counted:
            raise BadInput(refusal.reason)
        if refusal.reason:
            self._set_aside(refusal.place, refusal.reason)
        assignment.parked_at = refusal.place
        self._release(assignment)

    def _release(self, assignment: Assignment) -> None:
        """Take note that a block runs no further. What it has left undone or uncompared is wanted again."""
        self._loose_ends.tie_up(assignment.block)
        self._planner.release(assignment.block)

    def _set_aside(self, place: str, reason: str) -> None:
        if place not in self._quarantine.set_aside:
            self._quarantine.set_aside[place] = reason
            self._progress.notice(f"Set aside {place}: {reason}")

    def _lost(self, assignment: Assignment, loss: SlotLoss) -> None:
        """Handle the death of a block's slot or node. Its trial is blamed only if that keeps happening."""
        if not assignment.started:
            self._failed_starts += 1
            if self._failed_starts > FAILED_STARTS + 2 * self._cluster.slots(assignment.block.resources):
                question = "is raysweep installed on every node?"
                raise SweepStopped(f"Ray cannot start a slot; {question} {loss.reason}")
            return
        for spec in assignment.block.specs[assignment.done :][:1]:
            plan = self._writer.state.plan
            self._losses[spec] += 1
            if self._losses[spec] < LOSSES_OF_ONE_TRIAL:
                self._progress.notice(f"A slot was lost; {plan.label(plan.configs[spec.key])} runs again.")
                continue
            trial = Trial(
                id=spec.new_trial_id(),
                key=spec.key,
                config=plan.configs[spec.key],
                repeat=spec.repeat,
                block=assignment.block.id,
                status=loss.status,
                error=f"its slot was lost {LOSSES_OF_ONE_TRIAL} times while it ran: {loss.reason}",
            )
            self._writer.add(trial)
            self._progress.finished(trial)
