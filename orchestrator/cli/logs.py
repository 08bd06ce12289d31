"""`raysweep logs`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.cli.arguments import Parser
from orchestrator.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.analysis.logs import TrialLog
    from orchestrator.store.folder import Folder
    from orchestrator.store.running import DriverState, RunningTrial


class Section(NamedTuple):
    repeat: int
    headings: list[str]
    output: bytes | None  # None if it is not to be had


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep logs", "Print what a config's trials printed, the latest last.")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("axes", nargs="*", metavar="AXIS=VALUE", help="enough to single the config out")
    parser.add_argument("--repeat", metavar="N", type=int, help="only this repeat; the first is 0")
    given = parser.read(argv)

    from orchestrator.analysis.logs import logs_of
    from orchestrator.analysis.run_data import RunData
    from orchestrator.cli.choose import one_config
    from orchestrator.store.folder import Folder
    from orchestrator.store.running import driver_of

    folder = Folder(given.folder)
    driver = driver_of(folder)
    if driver.is_running and not folder.manifest.exists():
        raise BadInput("the sweep is starting, so it has no log yet")
    run_data = RunData.read(folder)
    result = one_config(run_data, given.axes, run_data.results, "", same=run_data.plan.process_of)
    name = run_data.plan.label(result.config) or "the only config"
    logs = logs_of(run_data, result.key)
    sections = [of_ended(folder, log) for log in logs]
    ended = {log.repeat for log in logs if log.counts}  # the journal can be ahead of the snapshot
    for trial in driver.snapshot.trials if driver.snapshot else ():
        if trial.key == run_data.plan.process_of(result.key) and trial.repeat not in ended:
            sections.append(of_running(driver, trial))
    if not sections:
        why = f": {result.error}" if result.error else ""
        raise BadInput(f"{name} has no log, since no trial of it has run. It is {result.status}{why}")
    wanted = [section for section in sections if given.repeat in (None, section.repeat)]
    if not wanted:
        repeats = ", ".join(map(str, sorted({section.repeat for section in sections})))
        raise BadInput(f"{name} has no repeat {given.repeat}; it has {repeats}")
    for section in wanted:
        print_section(section)
    return 0 if any(section.output is not None for section in wanted) else 1


def of_ended(folder: Folder, log: TrialLog) -> Section:
    from orchestrator.report.files import inside

    headings, output = [f"repeat {log.repeat}: {log.about}"], None
    file = inside(folder.path, log.path) if log.path else None
    if file and file.is_file():
        output = file.read_bytes()
        headings.append(f"{log.path}{'' if output else ' is empty'}")
    else:
        headings.append(f"{log.path} is not in the run folder" if log.path else "it left no log")
    if log.server_start:
        headings.append(f"its server's start is in {log.server_start}")
    return Section(log.repeat, headings, output)


def of_running(driver: DriverState, trial: RunningTrial) -> Section:
    state = "running" if driver.is_running else "running when the sweep was last seen"
    extent = "the end of its output so far" if trial.log else "no output so far"
    headings = [f"repeat {trial.repeat}: {state}, on {trial.place}", extent]
    return Section(trial.repeat, headings, trial.log.encode())


def print_section(section: Section) -> None:
    """A pipe gets a log's own bytes. A terminal gets no control codes, which it would obey."""
    from orchestrator.report.text import as_on_a_terminal
    from orchestrator.terminal.text import one_line

    output = section.output or b""
    if sys.stdout.isatty():
        output = as_on_a_terminal(output.decode(errors="replace")).encode()
    if output and not output.endswith(b"\n"):
        output += b"\n"
    heading = "; ".join(one_line(part, 400) for part in section.headings)
    sys.stdout.buffer.write(f"==> {heading} <==\n".encode(errors="replace") + output)
