"""Running some screenings at once, each in a process of its own, and checking their outputs."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from orchestrator.model.columns import LANES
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
from orchestrator.slot.supervise import supervise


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
    runner: Runner
    comparer: Comparer
    block_request: BlockRequest
    place: str
    shared: Shared
    lanes: int
    cores: list[int] | None
    launchers: dict[str, Launcher]  # by config

    def run(self, specs: Sequence[TrialSpec], has_outputs: bool) -> Generator[Screened]:
        """Yield each screening as it ends. If the task `has_outputs`, the baselines run too, and first."""
        pairings = self.block_request.pairings
        named = {
            spec: pairings[spec].baseline for spec in specs if has_outputs and not pairings[spec].obstacle
        }
        baselines = {spec: TrialSpec(key, spec.repeat) for spec, key in named.items() if key}
        users, wanted = Counter(baselines.values()), set(specs)
        futures: dict[TrialSpec, Future[Screened]] = {}
        threads = ThreadPoolExecutor(self.lanes)
        try:
            for spec in sorted(specs, key=lambda spec: pairings[spec].baseline is None):
                baseline, seed = baselines.get(spec), pairings[spec].seed
                if baseline and baseline not in futures:
                    futures[baseline] = threads.submit(self._screen, baseline, seed, keeps_outputs=True)
                if baseline:
                    futures[spec] = threads.submit(self._checked, spec, seed, futures[baseline])
                elif spec not in futures:
                    futures[spec] = threads.submit(self._screen, spec, seed, keeps_outputs=False)
            for future in as_completed(futures.values()):
                screened = future.result()
                if baseline := baselines.get(screened.spec):
                    users[baseline] -= 1
                    if not users[baseline]:
                        futures[baseline].result().outputs.clear()
                if screened.spec in wanted:
                    yield screened
        finally:
            self.shared.stop.set()
            threads.shutdown(cancel_futures=True)
            for future in futures.values():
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
            with self._lane(self.launchers[spec.key], outputs, rivalry) as (launcher, lane):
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
        with self._lane(self.launchers[key] if needs_task else self.comparer.scratch.launcher()) as (
            one,
            lane,
        ):
            return self.comparer.under(one, name, ours, theirs, self.cores, lane, self.shared.stop)
