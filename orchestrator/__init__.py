"""raysweep's public interface. Importing it needs only the standard library."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from orchestrator import files, measure
from orchestrator.errors import BadInput, SweepStopped, Unsupported
from orchestrator.model import plots as plot
from orchestrator.model.task import task
from orchestrator.plan.grid import grid, zipped
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.settings import Server
from orchestrator.sweep import Sweep, ab

if TYPE_CHECKING:
    from orchestrator.analysis.run import Run

__all__ = [
    "BadInput",
    "Load",
    "Server",
    "Sweep",
    "SweepStopped",
    "Unsupported",
    "ab",
    "files",
    "grid",
    "load",
    "measure",
    "plot",
    "task",
    "zipped",
]


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder, finished or still running."""
    from orchestrator.report.notebook import DisplayedRun

    return DisplayedRun(folder)
