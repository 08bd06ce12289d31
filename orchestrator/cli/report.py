"""`raysweep report`."""

import gc
from collections.abc import Sequence
from pathlib import Path

from orchestrator.cli.arguments import Parser

FORMATS = ("png", "svg")


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep report", "Rebuild a run's report.html. The sweep may still be running.")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument(
        "--plots", choices=FORMATS, action="append", default=[], help="also write every picture to plots/"
    )
    parser.add_argument("--out", metavar="DIR", help="write into this folder in place of the run's own")
    given = parser.read(argv)
    gc.disable()  # a large run is millions of objects that all stay alive, and scanning them is wasted time
    try:
        rebuild(given.folder, given.out, given.plots)
    finally:
        gc.enable()
    return 0


def rebuild(folder: str, elsewhere: str | None, formats: Sequence[str]) -> None:
    from orchestrator.analysis.run_data import RunData
    from orchestrator.errors import BadInput
    from orchestrator.report import export, page
    from orchestrator.report.figures import figures
    from orchestrator.store.folder import Folder
    from orchestrator.terminal.text import console, say

    run_data, out = RunData.read(Folder(folder)), console()
    target = Path(elsewhere).expanduser().absolute() if elsewhere else run_data.folder.path
    drawn = figures(run_data)
    for figure in drawn:
        if figure.problem:
            say(console(stderr=True), f"Cannot draw {figure.title!r}: {figure.problem}")
    try:
        target.mkdir(parents=True, exist_ok=True)
        page.write(run_data, drawn, target / run_data.folder.report.name)
        say(out, f"Report: {target / run_data.folder.report.name}")
        for path in export.write(drawn, target / "plots", formats):
            say(out, f"Plot: {path}")
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"cannot write to {target}: {error.strerror}; --out names another folder") from None
