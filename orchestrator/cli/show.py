"""`raysweep show`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Parser, add_format
from orchestrator.errors import INTERRUPTED_STATUS, BadInput
from orchestrator.model.constraint import joined, parse

if TYPE_CHECKING:
    from rich.console import Console

    from orchestrator.analysis.run_data import RunData
    from orchestrator.model.question import Objective


def main(argv: Sequence[str]) -> int:
    about = "Print a run's results, and how far it is if it is running. Or list the runs in a folder."
    parser = Parser("raysweep show", about)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--where", metavar="CONSTRAINT", action="append", help="such as 'memory_peak_gb<40'")
    for flag in ("--minimize", "--maximize"):
        text = "rank by this metric; several give the Pareto front"
        parser.add_argument(flag, metavar="METRIC", action="append", default=[], help=text)
    parser.add_argument("--winners", action="store_true", help="only the winner of each workload")
    parser.add_argument("--watch", action="store_true", help="follow the sweep until it ends")
    add_format(parser)
    given = parser.read(argv)
    given.where = given.where and joined(given.where)
    if given.winners and len(given.minimize + given.maximize) > 1:
        raise BadInput("--winners ranks by one metric; without it, several give the Pareto front")
    try:
        if list_runs(given):
            return 0
        if given.watch:
            follow(given)
        return show(given)
    except KeyboardInterrupt:  # it has interrupted no sweep
        return INTERRUPTED_STATUS


def list_runs(given: argparse.Namespace) -> bool:
    """List the runs in the folder, if it is a folder of runs. Return whether it is."""
    from orchestrator.analysis.listing import is_run, listing, runs_in
    from orchestrator.files import local_path
    from orchestrator.terminal import listing as shown
    from orchestrator.terminal.text import console, write_for_a_program

    parent = local_path(given.folder)
    if is_run(parent) or not any(runs_in(parent)):
        return False
    for name in ("where", "minimize", "maximize", "winners", "watch"):
        if getattr(given, name):
            raise BadInput(f"{parent} is a folder of runs, and --{name} is for one of them")
    if given.format:
        write_for_a_program(shown.render(listing(parent), given.format))
    else:
        shown.show(console(), listing(parent))
    return True


def goals_of(given: argparse.Namespace, run_data: RunData) -> list[Objective]:
    goals = [run_data.objective(minimize=name) for name in given.minimize]
    return goals + [run_data.objective(maximize=name) for name in given.maximize]


def follow(given: argparse.Namespace) -> None:
    from orchestrator.cli.watch import watch
    from orchestrator.store.folder import Folder
    from orchestrator.terminal import results
    from orchestrator.terminal.text import console

    def details(out: Console, run_data: RunData) -> None:
        results.details(out, run_data, goals_of(given, run_data), given.where, limit=out.height)

    if given.format:
        raise BadInput("--watch is for reading; run it first, and then show with --format")
    if given.where:
        parse(given.where)
    watch(console(), Folder(given.folder), details)


def show(given: argparse.Namespace) -> int:
    from orchestrator.analysis.conclude import conclude
    from orchestrator.analysis.run_data import RunData
    from orchestrator.store.folder import Folder
    from orchestrator.store.running import driver_of
    from orchestrator.terminal import brief, formats, results, running
    from orchestrator.terminal.text import console, say, write_for_a_program

    out, folder, where = console(), Folder(given.folder), given.where
    driver = driver_of(folder)  # before the results, so that none passes for final too early
    if driver.is_running and not folder.manifest.exists() and not given.format:
        running.show(out, driver, None)
        return 0
    run_data = RunData.read(folder)
    goals, is_provisional = goals_of(given, run_data), running.is_provisional(run_data, driver)
    run_data.matching(where)  # a mistake in it is bad input, unlike one that was stored with the run
    conclusion = conclude(run_data, goals[0] if len(goals) == 1 else None, where)
    if given.format:
        state = running.state(driver, run_data.plan)
        warning = f"These results are provisional. {state}" if is_provisional else None
        write_for_a_program(
            formats.render(run_data, given.format, goals, where, conclusion, warning, given.winners)
        )
        if warning:
            say(console(stderr=True), warning)
    elif run_data.plan.is_ab and not (is_provisional or goals or where or given.winners):
        brief.show(out, run_data, conclusion)
    else:
        if given.winners:
            results.winners(out, run_data, conclusion, goals)
        else:
            results.details(out, run_data, goals, where)
        results.answer(out, run_data, conclusion, is_provisional=is_provisional)
        if is_provisional:
            out.print()
            running.show(out, driver, run_data)
    return 1 if (conclusion.problem and run_data.finished) or (given.watch and is_provisional) else 0
