"""Giving a trial's stated work the peaks of its hardware, which are measured when a run first needs them."""

import json
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.locks import locked, no_builds, node_file
from orchestrator.model.config import identity
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.roofline import Peaks, Work, rates
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.slot.launcher import CannotImport, Launcher, LauncherDied
from orchestrator.slot.observer import TrialObserver
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.pool import waiting
from orchestrator.slot.runner import Runner
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.stages import Wanted
from orchestrator.slot.supervise import supervise

ATTEMPTS, LIMIT_S = 3, 300
ON_GPU, ON_CPU = ["torch", "cupy"], ["torch", "numpy"]
# A config's own variables must not change the run's peaks.
VARIABLES = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
UNSET = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUPY_TF32", "CUDA_LAUNCH_BLOCKING")


class NoPeaks(Exception):
    """They could not be measured."""


class PeakMeter:
    """The driver passes on the peaks that the run has. Until it has them, a node's slots share a file."""

    def __init__(self, runner: Runner, settings: SlotSettings) -> None:
        self._runner, self._settings = runner, settings
        self._peaks: dict[str, Peaks] = {}
        self._failures: dict[tuple[str, Environment], str] = {}
        self._files: list[Path] = []

    def close(self) -> None:
        for file in self._files:
            file.unlink(missing_ok=True)

    def rated(self, block_request: BlockRequest, trial: Trial) -> Trial:
        """Return a trial with the peaks and the rates of its work."""
        if not trial.work or trial.status is not Status.OK:
            return trial
        self._peaks |= block_request.peaks
        work, warnings = [], list(trial.warnings)
        for one in trial.work:
            try:
                work.append(self._with_peaks(block_request, trial, one))
                warnings.append(work[-1].why_no_share() or "")
            except NoPeaks as error:
                work.append(one)
                warnings.append(
                    f"{one.name} has no share of the roofline, and its rate is not checked, as the peaks "
                    f"could not be measured: {self._runner.secrets.mask_output(str(error))}"
                )
        warnings = list(dict.fromkeys(filter(None, warnings)))
        return replace(trial, work=work, metrics=trial.metrics | rates(work), warnings=warnings)

    def _with_peaks(self, block_request: BlockRequest, trial: Trial, work: Work) -> Work:
        if self._settings.setup:
            raise NoPeaks("a server holds the hardware")
        reserved, spec = block_request.reserved, TrialSpec(trial.key, trial.repeat)
        cores = reserved.cpus or max(1, self._runner.pool.threads // (reserved.layout or (1,))[0])
        hardware = str(trial.hardware or "GPU")
        if work.gpus:
            work = replace(work, gpus=max(1, reserved.gpus))
        else:
            hardware = f"{cores} core{'s' * (cores > 1)} of {trial.columns['cpu__name']}"
        attempt = hardware, self._runner.environment(block_request, spec)
        if hardware not in self._peaks:
            if attempt in self._failures:
                raise NoPeaks(self._failures[attempt])
            call = {"hardware": hardware, "on_gpu": bool(work.gpus), "cores": cores}
            try:
                with self._runner.working_on(spec):
                    self._peaks[hardware] = self._of_node(block_request, spec, call)
            except (NoPeaks, CannotImport, LauncherDied) as error:
                self._failures[attempt] = str(error)
                raise NoPeaks(error) from None
        return replace(work, peaks=self._peaks[hardware])

    def _of_node(self, block_request: BlockRequest, spec: TrialSpec, call: dict[str, object]) -> Peaks:
        """Return what another slot of this node has measured, or else measure."""
        file = node_file(f"peaks-{identity([self._settings.start_id, call['hardware']])}")
        wait = waiting(self._runner.say, self._runner.stop)
        with locked(node_file("peaks"), False, lambda: wait("waiting for the hardware's peaks")):
            try:
                text = file.read_text()
            except FileNotFoundError:
                with no_builds(wait, gives_way=False):
                    text = self._measure(block_request, spec, call)
                self._files.append(file)
                file.write_text(text)
        return Peaks(**json.loads(text))

    def _measure(self, block_request: BlockRequest, spec: TrialSpec, call: dict[str, object]) -> str:
        """Run the process, on a stage as a trial's, and again if it was disturbed. Return its JSON."""
        runner, settings = self._runner, self._settings
        runner.say("measuring the hardware's peaks")
        held = block_request.reserved
        reserved = Resources(held.gpus, held.cpus)  # with ranks, the share of one
        wanted = Wanted(block_request.calls[spec.key], spec.repeat, 0, reserved, runner.say)
        call = call | {"libraries": ON_GPU if call["on_gpu"] else ON_CPU}
        with closing(self._launcher(runner.environment(block_request, spec))) as launcher:
            launcher.load(runner.stop)
            for _ in range(ATTEMPTS):
                with runner.stages.stage(wanted) as stage:
                    request = runner.pool.request(launcher, "peaks", [call], stage.pinning.cpus)
                    outputs = TrialOutputs(None, runner.secrets)
                    observer = TrialObserver(launcher.pid, stage, runner.say, outputs, lambda: False)
                    ending = supervise(launcher, request, LIMIT_S, observer, runner.stop)
                status, error = ending.outcome(LIMIT_S)
                is_watched = call["on_gpu"] and not settings.keep_contaminated
                disturbance = stage.telemetry.contamination() if is_watched else None
                if status is Status.OK and ending.result and not disturbance:
                    return str(ending.result["metrics"]["peaks"])
                if not (disturbance or ending.killed):
                    break
        raise NoPeaks(disturbance or error)

    def _launcher(self, environment: Environment) -> Launcher:
        """Start the task's interpreter without the task, whose imports could patch a library or a clock."""
        settings = self._settings
        source = replace(settings.task.source, home=tempfile.gettempdir(), beside={}, packages={})
        env = {name: text for name, text in self._runner.pool.env(environment).items() if name not in UNSET}
        python = environment.python or sys.executable
        return Launcher(source, python, env | VARIABLES, settings.cwd, "it runs no task")
