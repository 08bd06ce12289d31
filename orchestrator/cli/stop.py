"""`raysweep stop`."""

import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.errors import BadInput, SweepStopped

PATIENCE_S = 120


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep stop", "End a running sweep as Ctrl-C would, with its tables and its report.")
    parser.add_argument("folder", metavar="DIR")
    given = parser.read(argv)

    from orchestrator.store.folder import LOCK, Folder
    from orchestrator.store.running import driver_of

    folder = Folder(given.folder)
    driver = driver_of(folder)
    if not driver.is_running:
        folder.read_manifest()
        print(f"No sweep is running in {folder.path}.")
        return 0
    if not (snapshot := driver.snapshot):
        raise SweepStopped(f"the sweep in {folder.path} is just starting or ending; try again")
    where = f"the sweep runs on {snapshot.host}, as process {snapshot.pid} of {folder.owner()}"
    if snapshot.host != socket.gethostname():
        raise BadInput(f"{where}. Run `raysweep stop` there")
    try:
        if has_open(snapshot.pid, folder.path / LOCK):
            os.kill(snapshot.pid, signal.SIGINT)
            os.kill(snapshot.pid, signal.SIGCONT)  # after Ctrl-Z
        elif folder.is_locked():
            raise BadInput(f"{where}, in another container. Run `raysweep stop` there")
    except PermissionError:
        raise BadInput(f"{where}, and only they can stop it") from None
    except ProcessLookupError:
        pass
    deadline = time.monotonic() + PATIENCE_S
    while folder.is_locked():
        if time.monotonic() > deadline:
            raise SweepStopped(f"{where}, and is still ending after {PATIENCE_S} s")
        time.sleep(0.05)
    print(f"Stopped. Its finished trials are kept in {folder.path}.")
    return 0


def has_open(pid: int, file: Path) -> bool:
    """Return whether this process has the file open. In another container, a number may be anybody's."""
    with suppress(FileNotFoundError):
        for opened in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if opened.samefile(file):
                    return True
    return False
