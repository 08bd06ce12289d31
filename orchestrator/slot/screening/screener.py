"""`Screener`: which of a block's screenings run side by side, how many at once, and which results stand."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import psutil

from orchestrator.model.columns import RATES, metric_column
from orchestrator.model.output import Agreement, OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import LONE_SCREENING, Trial, TrialSpec, without_numbers
from orchestrator.slot.comparer import Comparer
from orchestrator.slot.events import Event, Finished, FreeLanes
from orchestrator.slot.output_checks import needs_check
from orchestrator.slot.peaks import PeakMeter
from orchestrator.slot.pool import CANNOT_LOAD, MOST_LAUNCHERS
from orchestrator.slot.runner import Runner
from orchestrator.slot.screening.lane import Shared
from orchestrator.slot.screening.wave import Screened, Wave
from orchestrator.slot.settings import BlockRequest, SlotSettings

FEWEST_LANES = 4  # even on one core, so that a config that hangs or waits holds up no other
SPARE_CORES = 2  # for the driver and the slot

# Runs screenings as ordinary trials. As a pilot, it stops at the first that calls `measure.time`.
RunAlone = Callable[[Sequence[TrialSpec], bool], Iterator[Event]]


class Screener:
    def __init__(self, runner: Runner, comparer: Comparer, peaks: PeakMeter, settings: SlotSettings) -> None:
        self._runner, self._comparer, self._peaks, self._settings = runner, comparer, peaks, settings
        self._lanes = max(FEWEST_LANES, runner.pool.threads - SPARE_CORES)
        is_plain = not (settings.setup or settings.task.program or settings.is_cold)
        self._takes_turns: bool | None = None if is_plain else False  # not known until the task has run
        self._has_stood = False  # a result from a lane
        self._has_outputs = True
        self._pauses: dict[str, float] = {}  # see `Shared`
        self._true_failures: set[str] = set()  # the kinds that a config has also had alone
        self._extensions: list[BlockRequest] = []
        self._ends_at = math.inf

    def end_in(self, left_s: float) -> None:
        """Drop whatever of the block has not ended after so many seconds."""
        self._ends_at = time.monotonic() + left_s

    def is_late(self) -> bool:
        return time.monotonic() >= self._ends_at

    def extend(self, more: BlockRequest) -> None:
        """Take the driver's answer to `FreeLanes`."""
        self._extensions.append(more)

    def run(self, block_request: BlockRequest, place: str, alone: RunAlone) -> Generator[Event]:
        """Run a block of screenings."""
        assert block_request.screening
        self.end_in(block_request.screening.left_s)
        left = list(block_request.block.specs)
        if self._takes_turns is None and self._may_share(block_request):
            for event in alone(left[:], True):
                if isinstance(event, Finished) and (not event.exclusion or event.exclusion.gave_up):
                    left = left[left.index(spec_of(event.trial)) + 1 :]
                yield event
            if not self._runner.pilot_gb:
                return
            self._takes_turns = True
            room = psutil.virtual_memory().available / 2**30 / (2 * self._runner.pilot_gb)
            self._lanes = min(self._lanes, int(room))
        lone: list[TrialSpec] = []
        failed: dict[str, list[Screened]] = {}
        lanes = min(self._lanes, block_request.screening.most_lanes)
        may_grow = True
        while left and lanes > 1 and self._takes_turns and self._may_share(block_request):
            earlier = len(block_request.block.specs) - len(left)
            left = yield from self._wave(block_request, place, left, lanes, lone, failed, may_grow)
            count, may_grow = min(lanes, len(block_request.block.specs) - earlier), False
            if len(left) > count / 2 and count >= lanes:  # it is not that a few configs are too large
                self._lanes = max(2, lanes // 2)
            lanes = count // 2
        for kind, screenings in failed.items():
            # They may only have got in each other's way, as over a port.
            for event in alone([screenings.pop(0).spec], False):
                if isinstance(event, Finished) and kind_of(event.trial) == kind:
                    self._true_failures.add(kind)
                yield event
            if kind in self._true_failures:
                yield from (one.finished for one in screenings if one.finished)
            else:
                lone += [one.spec for one in screenings]
        yield from alone([spec for spec in block_request.block.specs if spec in (*left, *lone)], False)

    def _may_share(self, block_request: BlockRequest) -> bool:
        screening, environments = (
            block_request.screening,
            {self._settings.task.environment(call) for call in block_request.calls.values()},
        )
        return bool(
            screening
            and screening.most_lanes > 1
            and block_request.block.specs[0].repeat != LONE_SCREENING
            and not block_request.reserved.layout
            and len(environments) <= MOST_LAUNCHERS
            and all(
                "__" not in name or name.endswith(RATES) or name.startswith("metric__")
                for name in screening.judged
            )
        )

    def _wave(
        self,
        block_request: BlockRequest,
        place: str,
        specs: list[TrialSpec],
        lanes: int,
        lone: list[TrialSpec],
        failed: dict[str, list[Screened]],
        may_grow: bool,
    ) -> Generator[Event, None, list[TrialSpec]]:
        """Yield the results that stand, add to `lone` and `failed`, and return what needs fewer lanes."""
        runner, settings = self._runner, self._settings
        again: list[TrialSpec] = []
        unrated: list[Screened] = []
        try:
            with runner.working_on(specs[0]):
                every = [TrialSpec(key, 0) for key in block_request.calls]
                launchers = {
                    runner.environment(block_request, one): runner.load(block_request, one) for one in every
                }
        except CANNOT_LOAD:  # a lone trial reports it
            lone += specs
            return []
        if self._has_outputs and settings.has_baseline:
            self._comparer.scratch.launcher()
        shared = Shared(runner.stop, settings.screening_timeout, not settings.is_timeout_given, self._pauses)
        with runner.working_on(specs[0]), runner.holding(block_request.reserved) as cores:
            wave = Wave(
                runner,
                self._comparer,
                block_request,
                place,
                shared,
                lanes,
                cores,
                launchers,
                self._has_outputs,
                self.is_late,
            )
            with closing(wave):
                wave.add(specs)
                while True:
                    # What needs the slot to itself, or fewer lanes, waits for the wave to end.
                    is_clear = self._has_stood and not (again or lone or failed or unrated)
                    if may_grow and is_clear and wave.free_lanes:
                        may_grow = yield from self._fill(wave)
                    if not (results := wave.ended()):
                        break
                    for screened in results:
                        trial = screened.finished and screened.finished.trial
                        if screened.needs_fewer:
                            again.append(screened.spec)
                        elif not trial or not self._stands(block_request, screened, trial):
                            lone.append(screened.spec)
                        elif self._may_be_from_sharing(trial):
                            failed.setdefault(kind_of(trial), []).append(screened)
                        elif trial.work and not block_request.peaks:  # which are measured alone
                            unrated.append(screened)
                        else:
                            yield from self._events(block_request, screened)
        for screened in unrated:
            yield from self._events(block_request, screened)
        return again

    def _fill(self, wave: Wave) -> Generator[Event, None, bool]:
        """Ask the driver for more screenings, and begin them. Return whether to ask again."""
        yield FreeLanes(wave.free_lanes)
        extensions, self._extensions = self._extensions, []
        for more in extensions:
            needed = (self._runner.environment(more, TrialSpec(key, 0)) for key in more.calls)
            # The driver hands out again whatever a block leaves undone.
            if more.block.id != wave.block_request.block.id or not wave.launchers.keys() >= set(needed):
                return False
            wave.block_request.extend(more)
            assert more.screening
            self.end_in(more.screening.left_s)
            wave.add(more.block.specs)
        return True

    def _may_be_from_sharing(self, trial: Trial) -> bool:
        return trial.status in (Status.ERROR, Status.CRASHED) and kind_of(trial) not in self._true_failures

    def _stands(self, block_request: BlockRequest, screened: Screened, trial: Trial) -> bool:
        """Return whether a result is as good as a lone one: what it is judged by was timed in its turn."""
        if trial.status is not Status.OK:
            return True
        assert block_request.screening
        pairing = block_request.pairings[screened.spec]
        if needs_check(trial) and pairing.baseline and not screened.check and not pairing.obstacle:
            self._has_outputs = True
            return False
        own_times = {metric_column(name, trial.config) for name in screened.own_times}
        usable = {"speedup", *trial.config, *trial.metrics} - own_times
        if screened.has_timed and all(
            n in usable or n.endswith(RATES) for n in block_request.screening.judged
        ):
            self._has_outputs = bool(trial.outputs) or (self._has_outputs and self._has_stood)
            self._has_stood = True
            return True
        if screened.has_timed and not self._has_stood:
            self._takes_turns = False
        return False

    def _events(self, block_request: BlockRequest, screened: Screened) -> Iterator[Event]:
        assert screened.finished
        trial, pairing = screened.finished.trial, block_request.pairings[screened.spec]
        yield replace(screened.finished, trial=self._peaks.rated(block_request, trial))
        if screened.check:
            yield screened.check
        elif needs_check(trial) and pairing.baseline:
            yield OutputCheck(trial.id, pairing.baseline, Agreement.UNCHECKED, pairing.obstacle)


def spec_of(trial: Trial) -> TrialSpec:
    return TrialSpec(trial.key, trial.repeat)


def kind_of(trial: Trial) -> str:
    return f"{trial.status} {without_numbers(trial.error)[:80]}"
