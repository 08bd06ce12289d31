"""Running some screenings at once, each in a process of its own, and checking their outputs."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from orchestrator.model.columns import LANES
from orchestrator.model.needs import Environment
from orchestrator.model.output import OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.slot.comparer import Comparer
from orchestrator.slot.events import Finished
from orchestrator.slot.launcher import Launcher, LauncherDied
from orchestrator.slot.output_checks import Compared, Interrupted, TrialWithOutputs, against, needs_check
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.runner import Launch, Runner
from orchestrator.slot.screening.lane import Lane, Shared
from orchestrator.slot.settings import BlockRequest
from orchestrator.slot.supervise import POLL_S, supervise


@dataclass
class Screened:
    """How one screening went. Without `finished`, it says nothing of its config."""

    spec: TrialSpec
    outputs: TrialOutputs
    finished: Finished | None = None
    check: OutputCheck | None = None
    needs_fewer: bool = False  # lanes: it lacked memory, or was killed
    has_timed: bool = False  # in a turn
    own_times: Sequence[str] = ()  # its metrics that are times, and not from `measure.time`


@dataclass
class Wave:
    """If the task `has_outputs`, each baseline runs too, before its variants."""

    runner: Runner
    comparer: Comparer
    block_request: BlockRequest
    place: str
    shared: Shared
    lanes: int
    cores: list[int] | None
    launchers: dict[Environment, Launcher]
    has_outputs: bool
    is_late: Callable[[], bool]  # which ends the wave

    def __post_init__(self) -> None:
        self._threads = ThreadPoolExecutor(self.lanes)
        self._unread: dict[Future[Screened], TrialSpec] = {}  # those whose results are wanted
        self._baselines: dict[TrialSpec, TrialSpec] = {}  # of the variants among them
        self._references: dict[TrialSpec, Future[Screened]] = {}  # those baselines, with their outputs

    def add(self, specs: Sequence[TrialSpec]) -> None:
        """Have these screenings begin as lanes come free."""
        pairings, submit = self.block_request.pairings, self._threads.submit
        for spec in sorted(specs, key=lambda spec: pairings[spec].baseline is None):
            key, seed = pairings[spec].baseline, pairings[spec].seed
            if key and self.has_outputs and not pairings[spec].obstacle:
                baseline = self._baselines[spec] = TrialSpec(key, spec.repeat)
                if baseline not in self._references:
                    self._references[baseline] = submit(self._screen, baseline, seed, keeps_outputs=True)
                future = submit(self._checked, spec, seed, self._references[baseline])
            else:
                future = self._references.get(spec) or submit(self._screen, spec, seed, keeps_outputs=False)
            self._unread[future] = spec

    @property
    def free_lanes(self) -> int:
        busy = sum(not future.done() for future in {*self._unread, *self._references.values()})
        return max(0, self.lanes - busy)

    def ended(self) -> list[Screened]:
        """Wait for a screening to end, and return all that have. That is none once the wave is over."""
        while not (done := wait(self._unread, POLL_S, FIRST_COMPLETED).done):
            if not self._unread or self.is_late():
                return []
        for future in done:
            baseline = self._baselines.pop(self._unread.pop(future), None)
            if baseline and baseline not in self._baselines.values():
                self._references.pop(baseline).result().outputs.clear()
        return [future.result() for future in done]

    def close(self) -> None:
        self.shared.stop.set()
        self._threads.shutdown(cancel_futures=True)
        for future in (*self._unread, *self._references.values()):
            if not future.cancelled() and not future.exception():
                future.result().outputs.clear()

    @contextmanager
    def _lane(
        self, parent: Launcher, outputs: TrialOutputs | None = None, rivalry: str | None = None
    ) -> Iterator[tuple[Launcher, Lane]]:
        with parent.branch() as launcher, closing(Lane(self.shared, launcher.pid, outputs, rivalry)) as lane:
            yield launcher, lane

    def _screen(self, spec: TrialSpec, seed: int, keeps_outputs: bool) -> Screened:
        runner, request = self.runner, self.block_request
        assert request.screening
        outputs = TrialOutputs(self.comparer.scratch if keeps_outputs else None, runner.secrets)
        launch, arguments = (
            Launch(request, spec, self.place, seed, outputs),
            request.calls[spec.key].arguments,
        )
        try:
            rivalry = request.screening.rivalries.get(spec.key)
            with self._lane(self.launchers[runner.environment(request, spec)], outputs, rivalry) as (
                launcher,
                lane,
            ):
                told = runner.pool.request(launcher, "task", [arguments], self.cores, seed)
                started, clock = time.time(), time.monotonic()
                ending = supervise(launcher, told, None, lane, self.shared.stop)
                finished = runner.record(
                    launch, launcher, ending, started, time.monotonic() - clock, lane.memory
                )
        except LauncherDied:
            return Screened(spec, outputs, needs_fewer=True)
        trial = replace(finished.trial, columns=finished.trial.columns | {LANES: self.lanes})
        if lane.must_run_alone:
            return Screened(spec, outputs)
        if lane.timed_out:
            trial = replace(trial, status=Status.TIMEOUT, error=lane.timed_out)
        elif ending.killed or trial.status is Status.OOM:
            return Screened(spec, outputs, needs_fewer=True)
        own_times = (ending.result or {}).get("caches", {}).get("own_times", ())
        return Screened(spec, outputs, replace(finished, trial=trial), None, False, lane.has_timed, own_times)

    def _checked(self, spec: TrialSpec, seed: int, reference: Future[Screened]) -> Screened:
        screened = self._screen(spec, seed, keeps_outputs=True)
        baseline = reference.result()
        try:
            if not screened.finished or not needs_check(trial := screened.finished.trial):
                return screened
            if not baseline.finished:
                return Screened(spec, screened.outputs, needs_fewer=baseline.needs_fewer)
            theirs = TrialWithOutputs(baseline.finished.trial, baseline.outputs)
            finding = against(TrialWithOutputs(trial, screened.outputs), theirs, self._compare)
            return replace(screened, check=OutputCheck(trial.id, baseline.spec.key, *finding))
        except (Interrupted, LauncherDied):
            return Screened(spec, screened.outputs, needs_fewer=True)
        finally:
            screened.outputs.clear()

    def _compare(self, name: str, variant: TrialWithOutputs, baseline: TrialWithOutputs) -> Compared:
        ours, theirs, key = variant.outputs.files[name], baseline.outputs.files[name], variant.trial.key
        environment = self.runner.environment(self.block_request, TrialSpec(key, variant.trial.repeat))
        needs_task = self.comparer.needs_task(ours, environment)
        parent = self.launchers[environment] if needs_task else self.comparer.scratch.launcher()
        with self._lane(parent) as (one, lane):
            return self.comparer.under(one, name, ours, theirs, self.cores, lane, self.shared.stop)
