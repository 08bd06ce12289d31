"""Running the process that compares one output with its baseline's. It is no trial, and nothing times it."""

import threading

from orchestrator.model.needs import Environment
from orchestrator.model.output import Agreement
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.outputs.saved import Saved
from orchestrator.slot.launcher import IMPORT_LIMIT_S, Launcher
from orchestrator.slot.output_checks import Compared, Interrupted
from orchestrator.slot.output_files import OutputScratch
from orchestrator.slot.pool import CANNOT_LOAD
from orchestrator.slot.runner import Runner
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.supervise import Ending, Observer, supervise


class Comparer:
    """Keeps and compares the outputs of one node's trials."""

    def __init__(self, runner: Runner, settings: SlotSettings) -> None:
        self.scratch = OutputScratch(settings, runner.pool, runner.stop)
        self._runner, self._pool, self._timeout = runner, runner.pool, settings.timeout

    def compare(
        self, block_request: BlockRequest, spec: TrialSpec, node: int, name: str, ours: Saved, theirs: Saved
    ) -> Compared:
        """Compare one output of the variant `spec`. Raise `Interrupted` if the process or files were killed.

        It holds the slot's cores on this `node` of the trial, so that it disturbs no other slot's trial.
        """
        runner, reserved = self._runner, block_request.reserved.on_nodes()[node]
        environment = runner.environment(block_request, spec)
        with runner.working_on(spec), runner.stages.cores(reserved, runner.say) as pinning:
            runner.say(None)
            try:
                needs_task = self.needs_task(ours, environment)
                launcher = self._pool.get(environment) if needs_task else self.scratch.launcher()
            except CANNOT_LOAD as error:
                return Agreement.UNCHECKED, runner.secrets.mask(f"comparing {name} failed ({error})")
            return self.under(launcher, name, ours, theirs, pinning.cpus, Observer(), runner.stop)

    @staticmethod
    def needs_task(ours: Saved, environment: Environment) -> bool:
        """A task's own test needs the task's interpreter. Tolerances need numpy, which that one may lack."""
        return ours.check.exists() or not environment.python

    def under(
        self,
        launcher: Launcher,
        name: str,
        ours: Saved,
        theirs: Saved,
        cores: list[int] | None,
        observer: Observer,
        stop: threading.Event,
    ) -> Compared:
        """Compare one output in a process of this launcher's."""
        if not ours.data.exists() or not theirs.data.exists():
            raise Interrupted
        call = {"name": name, "ours": ours.stem, "theirs": theirs.stem, "libraries": self.scratch.libraries}
        request = self._pool.request(launcher, "check" if ours.check.exists() else "compare", [call], cores)
        timeout = max(self._timeout, IMPORT_LIMIT_S)  # a limit that suits a short trial may not suit this
        ending = supervise(launcher, request, timeout, observer, stop)
        if not ending.exit:
            self._pool.discard_launcher(launcher)
        if ending.killed:
            raise Interrupted

        agreement, reason = finding(name, ending, timeout)
        return agreement, self._runner.secrets.mask(reason)


def finding(name: str, ending: Ending, timeout: float) -> Compared:
    status, error = ending.outcome(timeout)
    if status is Status.UNSUPPORTED:
        return Agreement.UNCHECKED, error
    if status is not Status.OK or not ending.result:
        return Agreement.UNCHECKED, f"comparing {name} failed ({error})"
    difference = ending.result["metrics"]["difference"]
    if ending.result["metrics"].get("unlike_inputs"):
        return Agreement.UNLIKE_INPUTS, difference
    return (Agreement.DIFFERS if difference else Agreement.AGREES), difference
