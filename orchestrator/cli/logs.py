"""`raysweep logs`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.cli.arguments import Parser
from orchestrator.errors import BadInput
from orchestrator.model.columns import PROCESS, Row

if TYPE_CHECKING:
    from orchestrator.store.folder import Folder
    from orchestrator.store.running import DriverStatus, RunningTrial

WANTED = ["config__id", "status", "error", "gpu__ids", PROCESS]
WANTED += ["trial__repeat", "trial__excluded", "trial__log", "trial__host"]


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
    process, trials = run_data.plan.process_of(result.key), run_data.tables.trials
    rows = trials.select([name for name in WANTED if name in trials.column_names]).to_pylist()
    own = [row for row in rows if row["config__id"] in (result.key, process)]  # a failure keeps the latter
    sections = [of_ended(folder, row, rows) for row in own]
    # The journal can be ahead of the snapshot.
    ended = {row["trial__repeat"] for row in own if not row["trial__excluded"]}
    for trial in driver.snapshot.trials if driver.snapshot else ():
        if trial.key == process and trial.repeat not in ended:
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


def of_ended(folder: Folder, row: Row, rows: Sequence[Row]) -> Section:
    from orchestrator.report.files import inside

    path, output = row["trial__log"], None
    headings = [f"repeat {row['trial__repeat']}: {how_it_ended(row)}"]
    file = inside(folder.path, path) if path else None
    if file and file.is_file():
        output = file.read_bytes()
        headings.append(f"{path}{'' if output else ' is empty'}")
    else:
        headings.append(f"{path} is not in the run folder" if path else "it left no log")
    if row.get(PROCESS):  # a server's output is divided among its loads, and the first has its start
        first = next(other["trial__log"] for other in rows if other[PROCESS] == row[PROCESS])
        if first and first != path:
            headings.append(f"its server's start is in {first}")
    return Section(row["trial__repeat"], headings, output)


def how_it_ended(row: Row) -> str:
    text = row["status"] + (f" ({row['error']})" if row["error"] else "")
    if row["trial__host"]:
        text += f", on {row['trial__host']}" + (f" GPU {row['gpu__ids']}" if row["gpu__ids"] else "")
    return text + (f", not counted: {row['trial__excluded']}" if row["trial__excluded"] else "")


def of_running(driver: DriverStatus, trial: RunningTrial) -> Section:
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
