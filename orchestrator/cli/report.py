"""`raysweep report`."""

import gc
from collections.abc import Sequence

from orchestrator.cli.arguments import Parser
from orchestrator.files import local_path
from orchestrator.model.constraint import joined

FORMATS = ("png", "svg")


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep report", "Rebuild a run's report.html. The sweep may still be running.")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument(
        "--plots", choices=FORMATS, action="append", default=[], help="also write every picture to plots/"
    )
    parser.add_argument("--out", metavar="DIR", help="write into this folder in place of the run's own")
    text = "answer with the best config that meets this"
    parser.add_argument("--where", metavar="CONSTRAINT", action="append", default=[], help=text)
    given = parser.read(argv)
    gc.disable()  # a large run is millions of objects that all stay alive, and scanning them is wasted time
    try:
        return rebuild(given.folder, given.out, given.plots, joined(given.where))
    finally:
        gc.enable()


def rebuild(folder: str, elsewhere: str | None, formats: Sequence[str], where: str) -> int:
    from orchestrator.analysis.conclude import conclude
    from orchestrator.analysis.run_data import RunData
    from orchestrator.errors import BadInput
    from orchestrator.report import export, page
    from orchestrator.report.figures import figures
    from orchestrator.store.folder import Folder
    from orchestrator.terminal.text import console, say

    run_data, out = RunData.read(Folder(folder)), console()
    target = local_path(elsewhere) if elsewhere else run_data.folder.path
    run_data.matching(where)  # a mistake in it is bad input, unlike one that was stored with the run
    conclusion = conclude(run_data, where=where)
    drawn = figures(run_data, conclusion)
    for figure in drawn:
        if figure.problem:
            say(console(stderr=True), f"Cannot draw {figure.title!r}: {figure.problem}")
    try:
        target.mkdir(parents=True, exist_ok=True)
        page.write(run_data, conclusion, drawn, target / run_data.folder.report.name)
        say(out, f"Report: {target / run_data.folder.report.name}")
        for path in export.write(drawn, target / "plots", formats):
            say(out, f"Plot: {path}")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"cannot write to {target}: {error.strerror}; --out names another folder") from None
    if conclusion.problem:
        say(console(stderr=True), f"The report names no winner: {conclusion.problem}")
    return 1 if conclusion.problem and run_data.finished else 0
