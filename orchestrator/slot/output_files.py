"""The slot's scratch folder for outputs, and each trial's files in it."""

import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from orchestrator.measure.outputs import BEGIN
from orchestrator.model.needs import Environment
from orchestrator.model.output import Output, Outputs
from orchestrator.model.secrets import Secrets
from orchestrator.outputs.saved import Saved
from orchestrator.slot.launcher import Launcher
from orchestrator.slot.pool import Pool
from orchestrator.slot.settings import SlotSettings


class OutputScratch:
    """It belongs to a launcher that imports nothing, whose watchdog deletes it even if the slot is killed.

    The task's own launchers would not do, since they come and go during a block.
    """

    def __init__(self, settings: SlotSettings, pool: Pool, stop: threading.Event) -> None:
        self._settings, self._pool, self._stop = settings, pool, stop
        self._launcher: Launcher | None = None
        self.libraries = ""  # a folder with cloudpickle, which a task's own interpreter may lack

    def launcher(self) -> Launcher:
        """Return the folder's launcher, which has the slot's interpreter. It starts when first needed."""
        if self._launcher and self._launcher.usable():
            return self._launcher
        self.close()
        source = replace(self._settings.task.source, home=tempfile.gettempdir(), beside={}, packages={})
        env = self._pool.env(Environment())
        self._launcher = Launcher(source, sys.executable, env, self._settings.cwd, "it runs no task")
        self._launcher.load(self._stop)
        self.libraries = tempfile.mkdtemp(prefix="libraries-", dir=self._launcher.scratch)
        Path(self.libraries, "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
        return self._launcher

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="outputs-", dir=self.launcher().scratch))

    def close(self) -> None:
        if self._launcher:
            self._launcher.close()
        self._launcher = None


@dataclass
class TrialOutputs:
    """What one process gives to `measure.output`. Without `scratch`, only the summaries are kept."""

    scratch: OutputScratch | None
    secrets: Secrets
    summaries: Outputs = field(default_factory=dict)
    files: dict[str, Saved] = field(default_factory=dict)  # by name
    folder: Path | None = None
    # With ranks on other nodes: the node that has an output's files, by name, and what deletes them there.
    nodes: dict[str, int] = field(default_factory=dict)
    deleters: list[Callable[[], None]] = field(default_factory=list)

    def answer(self, topic: str, value: Any) -> Any:
        return self._begin(value) if topic == BEGIN else self._end(value)

    def _begin(self, name: str) -> dict[str, Any]:
        """Tell the trial where to save an output."""
        name = self.secrets.mask(name)
        place: dict[str, Any] = {"is_repeated": name in self.summaries}
        if not self.scratch or place["is_repeated"]:
            return place
        self.folder = self.folder or self.scratch.new_folder()
        self.files[name] = Saved(tempfile.mkdtemp(dir=self.folder) + "/output")
        return place | {"stem": self.files[name].stem, "libraries": self.scratch.libraries}

    def _end(self, message: dict[str, Any]) -> None:
        """Take the summary of an output that is complete."""
        message = self.secrets.mask(message)
        self.summaries[message["name"]] = Output(**message["summary"])

    def add_node(self, node: int, files: dict[str, Saved], delete: Callable[[], None]) -> None:
        """Take note of the files that the trial's ranks left on another node."""
        self.files |= files
        self.nodes |= dict.fromkeys(files, node)
        self.deleters.append(delete)

    def clear(self) -> None:
        """Delete the files, and be ready for another process."""
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        for delete in self.deleters:
            delete()
        self.summaries, self.files, self.folder, self.nodes, self.deleters = {}, {}, None, {}, []
