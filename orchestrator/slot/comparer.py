"""Running the process that compares one output with its baseline's. It is no trial, and nothing times it."""

import threading
from dataclasses import dataclass

from orchestrator.model.needs import Environment
from orchestrator.model.output import Agreement
from orchestrator.model.status import Status
from orchestrator.outputs.saved import Saved
from orchestrator.slot.launcher import IMPORT_LIMIT_S
from orchestrator.slot.output_checks import Compared, Interrupted
from orchestrator.slot.output_files import OutputScratch
from orchestrator.slot.pool import Pool
from orchestrator.slot.supervise import Observer, supervise


@dataclass(frozen=True)
class Comparer:
    pool: Pool
    scratch: OutputScratch
    timeout: float  # of a trial
    stop: threading.Event

    def compare(
        self, name: str, ours: Saved, theirs: Saved, environment: Environment, cores: list[int] | None
    ) -> Compared:
        """`environment` is the variant's. Raise `Interrupted` if the process or its files were killed."""
        if not ours.data.exists() or not theirs.data.exists():
            raise Interrupted
        has_check = ours.check.exists()
        # A task's own test needs the task's interpreter. Tolerances need numpy, which that one may lack.
        in_tasks_launcher = has_check or not environment.python
        launcher = self.pool.get(environment) if in_tasks_launcher else self.scratch.launcher()
        call = {"name": name, "ours": ours.stem, "theirs": theirs.stem, "libraries": self.scratch.libraries}
        request = self.pool.request(launcher, "check" if has_check else "compare", [call], cores)
        timeout = max(self.timeout, IMPORT_LIMIT_S)  # a limit that suits a short trial may not suit this
        ending = supervise(launcher, request, timeout, Observer(), self.stop)
        if not ending.exit and in_tasks_launcher:
            self.pool.discard(environment)
        if ending.killed:
            raise Interrupted

        status, error = ending.outcome(timeout)
        if status is Status.UNSUPPORTED:
            return Agreement.UNCHECKED, error
        if status is not Status.OK or not ending.result:
            return Agreement.UNCHECKED, f"comparing {name} failed ({error})"
        difference = ending.result["metrics"]["difference"]
        return (Agreement.DIFFERS if difference else Agreement.AGREES), difference
