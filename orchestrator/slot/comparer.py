"""Running the process that compares one output with its baseline's. It is no trial, and nothing times it."""

from orchestrator.model.needs import Environment
from orchestrator.model.output import Agreement
from orchestrator.model.status import Status
from orchestrator.model.trial import TrialSpec
from orchestrator.outputs.saved import Saved
from orchestrator.slot.launcher import IMPORT_LIMIT_S
from orchestrator.slot.output_checks import Compared, Interrupted
from orchestrator.slot.output_files import OutputScratch
from orchestrator.slot.pool import CANNOT_LOAD
from orchestrator.slot.runner import Runner
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.supervise import Observer, supervise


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
                agreement, reason = self._in_a_process(name, ours, theirs, environment, pinning.cpus)
            except CANNOT_LOAD as error:
                agreement, reason = Agreement.UNCHECKED, f"comparing {name} failed ({error})"
        return agreement, runner.secrets.mask(reason)

    def _in_a_process(
        self, name: str, ours: Saved, theirs: Saved, environment: Environment, cores: list[int] | None
    ) -> Compared:
        if not ours.data.exists() or not theirs.data.exists():
            raise Interrupted
        has_check = ours.check.exists()
        # A task's own test needs the task's interpreter. Tolerances need numpy, which that one may lack.
        in_tasks_launcher = has_check or not environment.python
        launcher = self._pool.get(environment) if in_tasks_launcher else self.scratch.launcher()
        call = {"name": name, "ours": ours.stem, "theirs": theirs.stem, "libraries": self.scratch.libraries}
        request = self._pool.request(launcher, "check" if has_check else "compare", [call], cores)
        timeout = max(self._timeout, IMPORT_LIMIT_S)  # a limit that suits a short trial may not suit this
        ending = supervise(launcher, request, timeout, Observer(), self._runner.stop)
        if not ending.exit and in_tasks_launcher:
            self._pool.discard(environment)
        if ending.killed:
            raise Interrupted

        status, error = ending.outcome(timeout)
        if status is Status.UNSUPPORTED:
            return Agreement.UNCHECKED, error
        if status is not Status.OK or not ending.result:
            return Agreement.UNCHECKED, f"comparing {name} failed ({error})"
        difference = ending.result["metrics"]["difference"]
        if ending.result["metrics"].get("unlike_inputs"):
            return Agreement.UNLIKE_INPUTS, difference
        return (Agreement.DIFFERS if difference else Agreement.AGREES), difference
