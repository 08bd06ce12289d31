"""`raysweep show --watch`: following a sweep until its driver ends."""

import math
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from orchestrator.analysis import effects
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.store.folder import Folder
from orchestrator.store.running import DriverStatus, driver_of
from orchestrator.terminal import running
from orchestrator.terminal.text import console, say_wrapped

REFRESH_S = 1.0
PAUSE_PER_READ = 5  # reading and judging a large run takes seconds of a CPU that trials may be using
Details = Callable[[Console, RunData], object]  # prints the table


def watch(out: Console, folder: Folder, details: Details) -> None:
    if out.is_terminal and not out.is_dumb_terminal:
        redraw(out, folder, details)
    else:
        append(out, folder)


def looks(folder: Folder) -> Iterator[tuple[DriverStatus, RunData | None]]:
    """Yield the sweep every second while it runs. It has no results until it has its cluster."""
    run_data, size, next_read = None, None, -math.inf
    while (driver := driver_of(folder)).is_running:
        began = time.thread_time()
        is_due = time.monotonic() >= next_read and folder.manifest.exists() and folder.journal_size() != size
        if is_due:
            size, run_data = folder.journal_size(), RunData.read(folder)
        yield driver, run_data
        if is_due:
            next_read = time.monotonic() + PAUSE_PER_READ * (time.thread_time() - began)
        time.sleep(REFRESH_S)


def redraw(out: Console, folder: Folder, details: Details) -> None:
    """Keep the sweep's state on the screen, with as much of its table as fits."""
    draft, drawn, table = console(), None, ""
    with Live(console=out, screen=True, auto_refresh=False) as live:
        for driver, run_data in looks(folder):
            if run_data and run_data is not drawn:
                drawn, table = run_data, table_text(draft, run_data, details)
            with draft.capture() as state:
                running.show(draft, driver, run_data)
            live.update(Text.from_ansi(f"{state.get()}\n{table}"), refresh=True)


def table_text(draft: Console, run_data: RunData, details: Details) -> str:
    with draft.capture() as table:
        try:
            details(draft, run_data)
        except BadInput as error:  # a later trial may bring the column that is asked for
            say_wrapped(draft, f"No table yet: {error}")
    return "\n".join(table.get().split("\n")[: draft.height])


def append(out: Console, folder: Folder) -> None:
    """Print the sweep's state whenever more than its clocks has changed."""
    printed = None
    for driver, run_data in looks(folder):
        snapshot = driver.snapshot
        trials = [(trial.key, trial.repeat, trial.place) for trial in snapshot.trials] if snapshot else []
        news = [
            snapshot and (snapshot.done, snapshot.notice),
            trials,
            run_data and effects.tally(run_data.results),
        ]
        if news != printed:
            printed = news
            running.show(out, driver, run_data)
            out.print()
