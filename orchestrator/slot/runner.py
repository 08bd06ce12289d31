"""Running one trial's process on this node, and putting together its record."""

import re
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.environments.locks import no_builds
from orchestrator.model.columns import BUSY_CORES, GPU_LINKS, LIMIT, PACKAGES, metric_column
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.config import identity
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.readout import Readout
from orchestrator.model.roofline import Work
from orchestrator.model.status import Status
from orchestrator.model.trial import Activity, Trial, TrialSpec
from orchestrator.slot import cores, gpus, host, ranks, topology
from orchestrator.slot.compile_caches import TrialCaches
from orchestrator.slot.events import Finished, Refusal
from orchestrator.slot.launcher import Launcher
from orchestrator.slot.observer import MemoryWatch, TrialObserver
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.pool import Pool, waiting
from orchestrator.slot.server.by_url import UrlStages
from orchestrator.slot.server.stages import ServedStages
from orchestrator.slot.settings import BlockRequest, Call, SlotSettings
from orchestrator.slot.stages import StageFailed, Stages, Wanted
from orchestrator.slot.supervise import Ending, supervise
from orchestrator.slot.warm_ups import WarmUps
from orchestrator.slot.written import FolderWatch
from orchestrator.version import VERSION

LARGEST_ARTIFACTS = 512 * 2**20


@dataclass(frozen=True)
class Launch:
    """One attempt at a trial, on one node."""

    block_request: BlockRequest
    spec: TrialSpec
    place: str
    seed: int
    outputs: TrialOutputs
    part: ranks.Part | None = None
    must_end: Callable[[], bool] = lambda: False
    is_measured: bool = True  # and not run only for its outputs
    is_pilot: bool = False  # a screening that is to run beside others instead, if it calls `measure.time`


class TakesTurns(Exception):
    """A pilot has called `measure.time`, and was ended."""


@dataclass
class Current:
    """The trial that a runner is at."""

    spec: TrialSpec
    began: float = field(default_factory=time.monotonic)
    said: str | None = None
    ending: Ending = field(default_factory=Ending)


class Runner:
    def __init__(self, settings: SlotSettings, visible: str, threads: int) -> None:
        """`visible` is the value for CUDA_VISIBLE_DEVICES, empty on a CPU.

        `threads` is its share of the node's CPUs. Trials get fewer if they can use only fewer.
        """
        self.stop = threading.Event()
        self.pilot_gb = 0.0  # the memory of a pilot that was ended
        self._current: Current | None = None
        self._settings, self._visible, self._host = settings, visible, socket.gethostname()
        self._gpus = gpus.find(visible) if visible else []
        self._links = gpus.links(self._gpus)
        everyones = gpus.on_this_machine() if self._gpus else []
        near, near_any = ([gpu.near_cpus() for gpu in some] for some in (self._gpus, everyones))
        self._cores, self._load = cores.CoreAllocator(near, near_any, self.stop), host.LoadHistory()
        threads = min(threads, topology.cpu_count(), len(self._cores.shared_cpus) or threads)
        self.pool = Pool(settings, settings.task, visible, threads, self.stop)
        self._no_builds = ExitStack()
        self.warm_ups, self._tested = WarmUps(settings.start_id), self.pool
        variables = self.pool.variables()
        if settings.setup and not settings.setup_control.server.url:
            self._tested = setups = Pool(settings, settings.setup, visible, threads, self.stop)
            self.secrets = settings.secrets.with_variables(variables + setups.variables())
            self.stages: Stages = ServedStages(
                settings, self._gpus, self._cores, self.stop, setups, self.secrets
            )
        else:
            self.secrets = settings.secrets.with_variables(variables)
            self.stages = (UrlStages if settings.setup else Stages)(
                settings, self._gpus, self._cores, self.stop
            )
        self._hardware = (
            ", ".join(sorted({gpu.name or "" for gpu in self._gpus})) if visible else cores.cpu_name()
        )

    def close(self) -> None:
        self._no_builds.close()
        self.stages.close()
        self.pool.close()

    def refusal(self, block_request: BlockRequest, place: str) -> Refusal | None:
        if place in block_request.set_aside:
            return Refusal(place, None)
        if self._settings.version != VERSION:
            return Refusal(place, f"it has raysweep {VERSION}, and the driver has {self._settings.version}")
        if block_request.hardware and self._hardware and self._hardware != block_request.hardware:
            return Refusal(
                place, f"it is a {self._hardware}, and this run's trials ran on a {block_request.hardware}"
            )
        return None

    @contextmanager
    def working_on(self, spec: TrialSpec) -> Iterator[None]:
        """Make a trial the runner's activity."""
        self._current = Current(spec)
        try:
            yield
        finally:
            self._current = None

    def activity(self) -> Activity | None:
        """Return what it is doing. Another thread calls this."""
        if not (current := self._current):
            return None
        log = current.ending.log.latest(self.secrets) + self.stages.latest_log()
        return Activity(current.spec, current.said, time.monotonic() - current.began, log)

    def load(self, block_request: BlockRequest, spec: TrialSpec) -> Launcher:
        """Wait for a trial's builds, imports and preparations, and return its launcher."""
        self._no_builds.close()
        environment = self.environment(block_request, spec)
        self.pool.build(environment, self.say)
        self.stages.load(block_request.calls[spec.key], self.say)
        return self.pool.get(environment)

    def hold_off_builds(self, gives_way: bool) -> None:
        """Wait until nothing is being built on this node, and keep it so until the next trial has ended."""
        self._no_builds.enter_context(no_builds(waiting(self.say, self.stop), gives_way))

    @contextmanager
    def holding(self, reserved: Resources) -> Iterator[list[int] | None]:
        """Hold off builds, and yield the slot's cores, for processes that run side by side."""
        with self._no_builds:
            self.hold_off_builds(gives_way=True)
            with self.stages.cores(reserved, self.say) as pinning:
                self.say(None)
                yield pinning.cpus

    def run(self, launch: Launch) -> tuple[Finished, Ending]:
        """Run one process, or this node's ranks. If its stage fails, that is the trial's outcome."""
        try:
            with self._no_builds:
                if not launch.part:  # for ranks, the slot does this on all of their nodes first
                    self.load(launch.block_request, launch.spec)
                    self.hold_off_builds(gives_way=True)
                finished, ending = self._process(launch)
        except StageFailed as failure:
            block_request, spec, place = launch.block_request, launch.spec, launch.place
            failed = self.bare_trial(
                block_request, spec, place, failure.status, self.secrets.mask_output(str(failure))
            )
            finished, ending = Finished(failed, b""), failure.ending
        is_disturbed = (
            finished.trial.columns.get("gpu__contamination") and not self._settings.keep_contaminated
        )
        was_cold = finished.trial.columns.get(CACHE) in (CacheState.WARM_UP, CacheState.OVERTAKEN)
        is_good = finished.trial.status is Status.OK and not is_disturbed and not was_cold
        self.stages.ran(finished.trial.id, is_good)
        return replace(finished, log=finished.log + self.stages.take_log()), ending

    def _process(self, launch: Launch) -> tuple[Finished, Ending]:
        block_request, spec, part = launch.block_request, launch.spec, launch.part
        reserved = block_request.reserved.on_nodes()[part.node if part else 0]
        environment = self.environment(block_request, spec)
        launcher = self.pool.get(environment)
        config, call = block_request.configs[spec.key], block_request.calls[spec.key]
        tested = self._tested.code.environment(call.setup or call)
        caches = TrialCaches(self.warm_ups, spec.key, self._tested, tested)

        def must_end() -> bool:
            return launch.must_end() or (launch.is_measured and caches.is_overtaken())

        with self.stages.stage(Wanted(call, spec.repeat, launch.seed, reserved, self.say)) as stage:
            self.say(None)
            request = self.pool.request(launcher, "task", [stage.arguments], stage.pinning.cpus, launch.seed)
            request["ranks"] = part and part.request(stage.pinning, self.pool.threads)
            shutil.rmtree(request["artifacts"], ignore_errors=True)
            home, code = self.pool.home(environment), self._settings.task
            folder = FolderWatch(home, caches.folders, code.scripts) if code.program else None
            observer = TrialObserver(
                launcher.pid, stage, self.say, launch.outputs, must_end, launch.is_pilot, caches.starts_again
            )
            started, clock = time.time(), time.monotonic()
            ending = self._current.ending if self._current else Ending()
            try:
                supervise(launcher, request, self._timeout(spec), observer, self.stop, ending)
                self.say(None)
                seconds = time.monotonic() - clock
                self._load.add(observer.host.finish())
            finally:
                written = (
                    {self.secrets.mask(n): one for n, one in folder.finish().items()} if folder else None
                )

        if observer.is_cut_short:
            self.pilot_gb = observer.memory.peak_gb(ending.exit["peak_gb"] if ending.exit else 0.1)
            raise TakesTurns
        if part:
            ending = ranks.of_node(ending, part, stage.pinning, stage.telemetry, self._host)
        finished = self.record(launch, launcher, ending, started, seconds, observer.memory)
        trial, report = finished.trial, (ending.result or {}).get("caches", {})
        warms_itself = report.get("warms_itself") and not (call.setup or self._settings.ranks_whole_trials)
        cache_state = caches.state(report, trial.status is Status.OK, bool(warms_itself))
        if trial.status is Status.OK and (reason := caches.why_not_cold(report, launcher.scratch)):
            trial = replace(trial, status=Status.ERROR, error=self.secrets.mask_output(reason))
        threads = self.pool.env(environment).get("OMP_NUM_THREADS", str(self.pool.threads) if part else None)
        columns = (
            stage.telemetry.columns() | stage.columns | ({CACHE: cache_state.value} if cache_state else {})
        )
        columns |= {"cpu__cores": stage.pinning.text, "cpu__threads": threads}
        warnings = [*stage.pinning.warnings, host.priority_warning()]
        warnings.append(observer.host.thread_warning(config, None if stage.setup_launcher else threads))
        if self._load.is_busy():
            warnings.append(BUSY_CORES)
            self._cores.look_again()
        more = self.secrets.mask_output(list(filter(None, warnings)))
        trial = replace(trial, columns=trial.columns | columns, warnings=[*trial.warnings, *more])
        if not ending.exit:
            self.pool.discard(environment)
        return replace(finished, trial=trial, warms_itself=bool(warms_itself), written=written), ending

    def _timeout(self, spec: TrialSpec) -> float:
        return self._settings.screening_timeout if spec.is_screening else self._settings.timeout

    def record(
        self,
        launch: Launch,
        launcher: Launcher,
        ending: Ending,
        started: float,
        seconds: float,
        memory: MemoryWatch,
    ) -> Finished:
        """Return what a process that has ended says of itself, and what its launcher saw."""
        block_request, spec = launch.block_request, launch.spec
        call, environment = block_request.calls[spec.key], self.environment(block_request, spec)
        result, limit = self.secrets.mask(ending.result or {}), self._timeout(spec)
        status, error = ending.outcome(limit)
        versions = result.get("versions", {})
        if self._gpus and self._gpus[0].driver:
            versions["nvidia-driver"] = self._gpus[0].driver
        if self._gpus and self._gpus[0].cuda:
            versions["nvidia-driver-cuda"] = self._gpus[0].cuda
        columns = result.get("columns", {}) | ({LIMIT: limit} if limit < self._settings.timeout else {})
        if status is Status.TIMEOUT and LIMIT in columns:
            error = f"{error}, a quarter of --tune"
        if installed := self.pool.built(environment).installed | self.stages.installed(call):
            versions |= installed
            columns[PACKAGES] = " ".join(f"{name}=={version}" for name, version in installed.items())
        columns |= {
            "trial__pid": ending.pid,
            "trial__start": "spawn" if launcher.spawn_reason else "fork",
            "trial__spawn_reason": launcher.spawn_reason,
            "trial__seed": launch.seed,
            "trial__started": started,
            "trial__ended": started + seconds,
            "trial__wall_s": seconds,
            "trial__exit_code": ending.exit and ending.exit["exit_code"],
            "host__memory_peak_gb": ending.exit and memory.peak_gb(ending.exit["peak_gb"]),
        }
        warnings = [*result.get("warnings", ()), ending.warning, launcher.keep_outputs()]
        warnings += [text for one in self._settings.launchables for text in one.source.warnings]
        artifacts = self._collect(launcher.artifacts("task"), warnings.append)
        bare = self.bare_trial(block_request, spec, launch.place, status, self.secrets.mask_output(error))
        trial = replace(
            bare,
            metrics={metric_column(k, bare.config): v for k, v in result.get("metrics", {}).items()}
            | result.get("tails", {}),
            samples=result.get("samples", []),
            readout=Readout.from_message(result.get("readout")),
            work=[Work(**one) for one in result.get("work", ())],
            versions=versions,
            outputs=launch.outputs.summaries,
            columns=bare.columns | columns,
            warnings=self.secrets.mask_output(list(dict.fromkeys(filter(None, warnings)))),
        )
        return Finished(trial, ending.log.read(self.secrets), artifacts)

    def say(self, text: str | None) -> None:
        if self._current:
            self._current.said = text and self.secrets.mask_output(text)[:500]

    def environment(self, block_request: BlockRequest, spec: TrialSpec) -> Environment:
        return self._settings.task.environment(block_request.calls[spec.key])

    def _environment_id(self, call: Call) -> str:
        """Return a digest that trials share if their libraries must have equal versions."""
        environment, setup = self._settings.task.environment(call), self._settings.setup
        parts: list[object] = [environment.python, dict(environment.env)]
        setups = [setup.environment(call.setup)] if setup and call.setup else []
        parts += [
            [one.packages, one.commit, one.build] for one in [environment, *setups] if one.needs_building
        ]
        return identity(re.sub(r"\*+", "*", repr(self.secrets.mask_output(parts))))

    def bare_trial(
        self, block_request: BlockRequest, spec: TrialSpec, place: str, status: Status, error: str | None
    ) -> Trial:
        return Trial(
            id=spec.new_trial_id(),
            key=spec.key,
            config=block_request.configs[spec.key],
            repeat=spec.repeat,
            block=block_request.block.id,
            status=status,
            error=error,
            environment=self._environment_id(block_request.calls[spec.key]),
            kind=block_request.block.resources.kind,
            hardware=self._hardware or None,
            gpu_layout=block_request.reserved.gpu_layout,
            place=place,
            columns={
                "trial__host": self._host,
                "trial__device": self.pool.device,
                "cpu__name": cores.cpu_name(),
                "gpu__ids": self._visible or None,
                "gpu__uuid": ",".join(gpu.uuid for gpu in self._gpus) or None,
                "gpu__name": self._hardware if self._gpus else None,
                GPU_LINKS: self._links,
            },
        )

    def _collect(self, folder: Path, warn: Callable[[str], None]) -> dict[str, bytes]:
        files = [file for file in folder.rglob("*") if file.is_file()]
        artifacts: dict[str, bytes] = {}
        room = LARGEST_ARTIFACTS
        for file in sorted(files, key=lambda file: file.stat().st_size):
            name = self.secrets.mask_name(str(file.relative_to(folder)), artifacts)
            if (room := room - file.stat().st_size) >= 0:
                artifacts[name] = self.secrets.mask(file.read_bytes())
            else:
                warn(f"{name} was left out: artifacts are limited to {LARGEST_ARTIFACTS >> 20} MiB")
        shutil.rmtree(folder, ignore_errors=True)
        return artifacts
