"""Starting from Python: `Sweep`, with a task, its grid and the question to answer, and `ab`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from orchestrator.errors import BadInput
from orchestrator.plan.definition import Origin, SweepDefinition, file_of
from orchestrator.plan.grid import grid

if TYPE_CHECKING:
    from orchestrator.analysis.run import Run
    from orchestrator.analysis.run_data import RunData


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
        labels: Plain words for metrics and axes in the answer, such as {"output_len": "{}-token answers"}.
        quick: The small grid that `--quick` runs.
        quick_require: Takes the place of `require` under `--quick`, whose hardware may be much slower.
        quick_minimize: Takes the place of `minimize` or `maximize` under `--quick`.
        quick_maximize: The same, if more is better.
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
        from orchestrator.report.notebook import DisplayedRun

        return DisplayedRun(run_from_python(self, out=out, **options))

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep as a command, and exit with its status."""
        from orchestrator.cli.main import run_sweep

        sys.exit(run_sweep(self, argv))


def ab(
    *unnamed: NoReturn,
    inputs: Callable[[], tuple[Any, ...]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    check: Callable[[Any, Any], Any] | None = None,
    mode: Literal["call", "kernel"] = "call",
    max_seconds: float = 1.0,
    **named: Any,
) -> Run:
    """Time functions against the first, as in `ab(old=f, new=g)`, and compare what they return.

    One whose result differs is `wrong`. It prints the answer, unless a notebook can show the run.
    `inputs`, `rtol`, `atol`, `check`, `mode` and `max_seconds` are `measure.time`'s. Any other argument
    that is no function is an option of `Sweep.run`.
    """
    from orchestrator.analysis.conclude import conclude
    from orchestrator.plan.options import FIELDS
    from orchestrator.report.notebook import DisplayedRun
    from orchestrator.subjects.function import variants
    from orchestrator.terminal import brief
    from orchestrator.terminal.text import console

    functions = {name: value for name, value in named.items() if callable(value)}
    options = {name: value for name, value in named.items() if name not in functions}
    if len(functions) < 2 and (called := [name for name in options if name not in FIELDS]):
        raise BadInput(f"{called[0]}= is no function; pass the function itself, without calling it")
    if unnamed or len(functions) < 2:
        raise BadInput("ab takes two or more functions by name, as in ab(old=f, new=g)")
    timing = dict(inputs=inputs, rtol=rtol, atol=atol, check=check, mode=mode, max_seconds=max_seconds)  # noqa: C408
    task, caller = variants.task_of(functions, timing), sys._getframe(1).f_globals
    baseline = {"variant": next(iter(functions))}
    sweep = Sweep(task, grid(variant=list(functions)), baseline=baseline, minimize=variants.METRIC)
    sweep.origin = Origin(file_of(caller), is_one_off=True)
    with variants.sent_as_code(caller.get("__name__", "")):
        run_data = run_from_python(sweep, **options)
    if not (out := console()).is_jupyter:
        brief.show(out, run_data, conclude(run_data))
    return DisplayedRun(run_data)


def run_from_python(sweep: Sweep, /, **options: Any) -> RunData:
    from orchestrator.driver.session import run
    from orchestrator.plan.options import Options
    from orchestrator.plan.python_words import called_from_python

    with called_from_python():
        return run(sweep, Options.checked(**options))
