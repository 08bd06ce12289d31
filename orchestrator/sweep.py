"""`Sweep`: a task, its grid and the question to answer."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from orchestrator.plan.definition import SweepDefinition

if TYPE_CHECKING:
    from orchestrator.analysis.run import Run


class Sweep(SweepDefinition):
    """A task, the configs to run it with, and the question to answer.

    Args:
        task: A typed function. Its parameters are the axes, and it returns a dict of metrics.
            With a server it is the client: a `Load`, or a function with the parameter `trial__port`.
        grid: The configs to run.
        server: A `Server`, which each repeat starts afresh.
        baseline: A config's baseline is the config with these values in place of its own.
        minimize: The metric that decides the speedup, if less is better.
        maximize: The same, if more is better.
        each: The axes that make a workload, with a winner for each. `[]` asks for one winner. By default a
            workload is a baseline with its variants.
        require: A constraint, such as "p95_ms<500 and accuracy>=0.99*baseline". A config that fails it
            keeps its numbers, and never wins.
        costs: The metrics to state beside a winner, each with "lower" or "higher" for what is better.
        units: Each metric's unit, such as {"latency": "ms"}.
        quick: The small grid that `--quick` runs.
        quick_require: Takes the place of `require` under `--quick`, whose hardware may be much slower.
        needs_gpu: Refuse to run the full grid where there is no GPU.
        show: The metrics for the terminal's table.
        plots: Plots for the report, from `orchestrator.plot`. They come before the automatic ones.
        derive: Takes a row of the results, and optionally the run, and returns more columns for it.
        summary: Takes the finished run, and returns text to end it with.
        callbacks: Ray Tune callbacks, such as MLflow's logger. Each row of the results is a trial to them.
    """

    def run(self, out: str | os.PathLike[str] | None = None, **options: Any) -> Run:
        """Run the sweep, or finish it, and return its results.

        The options are the command's flags (`repeats=5`, `retry_failed=True`), and
        `overrides={"axis": [values]}`.
        """
        from orchestrator.analysis.run import Run
        from orchestrator.driver.session import run
        from orchestrator.plan.options import Options

        return Run(run(self, Options.checked(out=out, **options)))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep as a command, and exit with its status."""
        from orchestrator.cli.main import run_sweep

        sys.exit(run_sweep(self, sys.argv[1:] if argv is None else argv))
