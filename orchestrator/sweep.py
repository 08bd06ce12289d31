"""`Sweep`: a task, its grid and the question to answer.

Workers import the sweep file too, so building a `Sweep` checks nothing and imports nothing heavy.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from orchestrator.model.plots import Plot
from orchestrator.plan.grid import Grid

if TYPE_CHECKING:
    from orchestrator.analysis.run import Run


@dataclass
class Sweep:
    """
    Args:
        task: A typed function. Its parameters are the axes, and it returns a dict of metrics.
        grid: The configs to run.
        baseline: A config's baseline is the config with these values in place of its own.
        minimize: The metric that decides the speedup, if less is better.
        maximize: The same, if more is better.
        quick: The small grid that `--quick` runs.
        needs_gpu: Refuse to run the full grid where there is no GPU.
        show: The metrics for the terminal's table.
        plots: Plots for the report, from `orchestrator.plot`. They come before the automatic ones.
        derive: Takes a row of the results, and optionally the run, and returns more columns for it.
        summary: Takes the finished run, and returns text to end it with.
        callbacks: Ray Tune callbacks, such as MLflow's logger. Each row of the results is a trial to them.
    """

    task: Callable[..., Any]
    grid: Grid
    _: KW_ONLY
    baseline: Mapping[str, Any] | None = None
    minimize: str | None = None
    maximize: str | None = None
    quick: Grid | None = None
    needs_gpu: bool = False
    show: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    derive: Callable[..., Mapping[str, Any]] | None = None
    summary: Callable[[Run], str] | None = None
    callbacks: Sequence[Any] = ()
    _file: Path | None = field(init=False, repr=False)  # the Python file that defines it
    _yaml: Path | None = field(default=None, init=False, repr=False)
    _limits: Mapping[str, Any] = field(default_factory=dict, init=False, repr=False)  # from that YAML file

    def __post_init__(self) -> None:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in ("dataclasses", "copy"):  # replace()
            frame = frame.f_back
        caller = frame.f_globals.get("__file__")
        self._file = Path(caller).resolve() if caller and os.path.isfile(caller) else None

    def _name(self) -> str:
        file = self._yaml or self._file
        return file.stem if file else getattr(self.task, "__name__", "sweep")

    def run(self, out: str | os.PathLike[str] | None = None, **options: Any) -> Run:
        """Run the sweep, or finish it, and return its results.

        The options are the command's flags (`repeats=5`, `retry_failed=True`), and
        `overrides={"axis": [values]}`.
        """
        from orchestrator.driver.session import run
        from orchestrator.plan.options import Options

        return run(self, Options.checked(out=out, **options))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep as a command, and exit with its status."""
        from orchestrator.cli.main import run_sweep

        sys.exit(run_sweep(self, sys.argv[1:] if argv is None else argv))
