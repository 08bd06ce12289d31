"""A slot: runs the blocks that it is given on its GPUs, one fresh process after another."""

import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.plan.grid import Config
from orchestrator.plan.model import identity
from orchestrator.plan.names import metric_column
from orchestrator.plan.needs import Runtime
from orchestrator.plan.work import Job, Trial, at_least_as_large
from orchestrator.slot import cores, gpus
from orchestrator.slot.brief import Brief, Order
from orchestrator.slot.launcher import CannotImport
from orchestrator.slot.masking import Secrets
from orchestrator.slot.pool import CannotPrepare, Pool
from orchestrator.slot.supervise import Ending, Observer, supervise
from orchestrator.slot.telemetry import Telemetry
from orchestrator.version import VERSION

CONTAMINATED_ATTEMPTS, KILLED_ATTEMPTS = 3, 4
WAIT_FOR_GPU_S = 5
LARGEST_ARTIFACTS = 512 * 2**20


@dataclass
class Finished:
    trial: Trial
    log: bytes
    artifacts: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Refusal:
    """The slot runs no more of this block."""

    place: str
    reason: str | None  # None if the driver itself has set this place aside
    bad_input: bool = False


@dataclass
class TrialObserver(Observer):
    telemetry: Telemetry
    launcher: int
    say: Callable[[str], None]

    def poll(self) -> None:
        self.telemetry.poll(self.launcher)

    def answer(self, topic: str, value: Any) -> Any:
        return self.telemetry.energy_counter_j() if topic == "energy" else self.say(value)


class Slot:
    def __init__(self, brief: Brief, visible: str, threads: int) -> None:
        """`visible` is the value for CUDA_VISIBLE_DEVICES, empty on a CPU."""
        self.stop = threading.Event()
        self.progress: tuple[str, str] | None = None  # the running config, and the last thing that it said
        self._brief, self._visible, self._host = brief, visible, socket.gethostname()
        self._gpus = gpus.find(visible) if visible else []
        self._pool = Pool(brief, visible, threads, self.stop)
        self._secrets = Secrets(
            pair for runtime in brief.runtimes for pair in self._pool.env(runtime).items()
        )
        self._hardware = (
            ", ".join(sorted({gpu.name or "" for gpu in self._gpus})) if visible else cores.cpu_name()
        )

    def close(self) -> None:
        self._pool.close()

    def run(self, order: Order, place: str) -> Generator[Finished | Refusal]:
        if refusal := self._refusal(order, place):
            yield refusal
            return
        too_large: list[Config] = []
        for job in order.block.jobs:
            config = order.configs[job.key]
            if any(at_least_as_large(config, other, self._brief.grows) for other in too_large):
                continue
            try:
                for finished in self._attempts(order, job, place):
                    yield finished
            except (CannotImport, CannotPrepare) as error:
                message = self._secrets.mask(str(error))
                if isinstance(error, CannotImport) and self._brief.setup:
                    message += f". On {self._host}, run: {self._brief.setup}"
                if isinstance(error, CannotPrepare) or len(self._brief.runtimes) == 1:
                    yield Refusal(place, message, bad_input=True)
                    return
                # With one interpreter of several, it is a failure of the configs that chose it.
                finished = Finished(self._trial(order, job, place, "error", message), message.encode())
                yield finished
            if finished.trial.status == "oom" and not finished.trial.excluded:
                too_large.append(config)

    def _refusal(self, order: Order, place: str) -> Refusal | None:
        if place in order.set_aside:
            return Refusal(place, None)
        if self._brief.version != VERSION:
            return Refusal(place, f"it has raysweep {VERSION}, and the driver has {self._brief.version}")
        if order.hardware and self._hardware and self._hardware != order.hardware:
            return Refusal(
                place, f"it is a {self._hardware}, and this run's trials ran on a {order.hardware}"
            )
        return None

    def _attempts(self, order: Order, job: Job, place: str) -> Iterator[Finished]:
        """Run a job until one process was neither disturbed nor killed, or too many were."""
        contaminated = killed = 0
        while True:
            finished, ending = self._once(order, job, place)
            trial = finished.trial
            contamination = trial.columns["gpu__contamination"]
            if ending.killed and (killed := killed + 1) < KILLED_ATTEMPTS:
                trial.excluded = trial.error
            elif contamination and trial.status != "unsupported" and not self._brief.keep_contaminated:
                trial.excluded = contamination
                trial.gave_up = (contaminated := contaminated + 1) >= CONTAMINATED_ATTEMPTS
            yield finished
            if not trial.excluded or trial.gave_up:
                return

    def _once(self, order: Order, job: Job, place: str) -> tuple[Finished, Ending]:
        runtime = self._runtime(order, job)
        launcher = self._pool.get(runtime)
        telemetry = self._telemetry()
        with cores.claim(order.reserved.cpus) as own_cores:
            request = self._pool.request(launcher, "task", [order.configs[job.key]], own_cores)
            started, clock = time.time(), time.monotonic()
            observer = TrialObserver(telemetry, launcher.pid, lambda text: self._say(job, text))
            ending = supervise(launcher, request, self._brief.timeout, observer, self.stop)
            self.progress = None
            seconds = time.monotonic() - clock

        result = self._secrets.mask(ending.result or {})
        status, error = ending.verdict(self._brief.timeout)
        trial = self._trial(order, job, place, status, self._secrets.mask(error))
        trial.metrics = {metric_column(k, trial.config): v for k, v in result.get("metrics", {}).items()}
        trial.samples = result.get("samples", [])
        trial.versions = result.get("versions", {})
        if self._gpus and (driver := self._gpus[0].driver):
            trial.versions["nvidia-driver"] = driver
        trial.columns |= result.get("columns", {}) | telemetry.columns()
        trial.columns |= {
            "trial__pid": ending.pid,
            "trial__start": "spawn" if launcher.spawn_reason else "fork",
            "trial__spawn_reason": launcher.spawn_reason,
            "trial__seed": request["seed"],
            "trial__started": started,
            "trial__ended": started + seconds,
            "trial__wall_s": seconds,
            "trial__exit_code": ending.exit and ending.exit["exit_code"],
            "host__memory_peak_gb": ending.exit and ending.exit["peak_gb"],
            "cpu__cores": own_cores and ",".join(map(str, own_cores)),
            "cpu__threads": self._pool.env(runtime)["OMP_NUM_THREADS"],
        }
        if order.reserved.cpus and not own_cores and cores.usable():
            warn(trial, "it had no cores of its own, as too few were free on its machine")
        finished = Finished(
            trial, ending.log.read(self._secrets), self._collect(Path(request["artifacts"]), trial)
        )
        if not ending.exit:
            self._pool.discard(runtime)
        return finished, ending

    def _say(self, job: Job, text: str) -> None:
        self.progress = job.key, self._secrets.mask(text)[:500]

    def _runtime(self, order: Order, job: Job) -> Runtime:
        return self._brief.runtimes[order.runtimes[job.key]]

    def _telemetry(self) -> Telemetry:
        """Start watching, after a short wait for a foreign process to leave."""
        until = time.monotonic() + (0 if self._brief.keep_contaminated else WAIT_FOR_GPU_S)
        while (telemetry := Telemetry(self._gpus, self._brief.driver_on_gpus)).foreign:
            if time.monotonic() >= until or self.stop.wait(0.25):
                break
        return telemetry

    def _trial(self, order: Order, job: Job, place: str, status: str, error: str | None) -> Trial:
        runtime = self._runtime(order, job)
        return Trial(
            id=f"{job.key}-{job.repeat}-{secrets.token_hex(3)}",
            key=job.key,
            config=order.configs[job.key],
            repeat=job.repeat,
            block=order.block.id,
            status=status,
            error=error,
            runtime=identity([runtime.python, self._secrets.mask(dict(runtime.env))]),
            kind=order.block.shape.kind,
            hardware=self._hardware or None,
            place=place,
            columns={
                "trial__host": self._host,
                "trial__device": self._pool.device,
                "trial__code": self._brief.source.digest,
                "cpu__name": cores.cpu_name(),
                "gpu__ids": self._visible or None,
                "gpu__uuid": ",".join(gpu.uuid for gpu in self._gpus) or None,
                "gpu__name": self._hardware if self._gpus else None,
            },
        )

    def _collect(self, folder: Path, trial: Trial) -> dict[str, bytes]:
        files = [file for file in folder.rglob("*") if file.is_file()]
        artifacts, room = {}, LARGEST_ARTIFACTS
        for file in sorted(files, key=lambda file: file.stat().st_size):
            if (room := room - file.stat().st_size) >= 0:
                artifacts[str(file.relative_to(folder))] = self._secrets.mask(file.read_bytes())
            else:
                warn(
                    trial, f"{file.name} was left out: artifacts are limited to {LARGEST_ARTIFACTS >> 20} MiB"
                )
        shutil.rmtree(folder, ignore_errors=True)
        return artifacts


def warn(trial: Trial, note: str) -> None:
    trial.columns["trial__warnings"] = "; ".join(filter(None, [trial.columns.get("trial__warnings"), note]))
