"""A folder of runs: each one's state, owner, age and answer."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.status import Status
from orchestrator.store.folder import Folder
from orchestrator.store.running import driver_of

DEEPEST = 3  # as in runs/USER/PROJECT/NAME


@dataclass(frozen=True)
class ListedRun:
    run: str  # its path within the folder
    state: str  # running, finished, stopped, killed or unreadable
    host: str | None  # of its driver, if that is running or was killed
    owner: str
    changed: float  # when its last trial ended, in seconds since 1970
    answer: str


def is_run(path: Path) -> bool:
    folder = Folder(path)
    return os.path.exists(folder.manifest) or os.path.exists(folder.running)


def runs_in(parent: Path, depth: int = DEEPEST) -> Iterator[Path]:
    for path in parent.glob("[!.]*/") if depth else ():
        if os.path.isdir(path):
            yield from [path] if is_run(path) or not os.access(path, os.X_OK) else runs_in(path, depth - 1)


def listing(parent: Path) -> list[ListedRun]:
    """Return the runs under a folder, the latest last."""
    found = [listed(Folder(path), str(path.relative_to(parent))) for path in runs_in(parent)]
    return sorted(found, key=lambda one: one.changed)


def listed(folder: Folder, name: str) -> ListedRun:
    driver = driver_of(folder)
    host = driver.snapshot.host if driver.snapshot else None
    changed = os.path.getmtime(folder.journal if os.path.exists(folder.journal) else folder.path)
    state = "running" if driver.is_running else "killed" if driver.was_killed else None
    if state and not folder.manifest.exists():
        return ListedRun(name, state, host, folder.owner(), changed, "")
    try:
        run_data = RunData.read(folder)
    except BadInput as error:
        return ListedRun(name, "unreadable", host, folder.owner(), changed, str(error))
    if not run_data.finished or any(result.status is Status.PENDING for result in run_data.results):
        state = state or "stopped"
    answer = "Provisional: " * bool(state) + describe(conclude(run_data), run_data).headline
    return ListedRun(name, state or "finished", host, folder.owner(), changed, answer)
