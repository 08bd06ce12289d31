"""Temporary folders that do not outlive a killed process for long: the next start removes them."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.errors import BadInput

OWNER = ".raysweep-owner"  # the process that made the folder holds a lock on this file in it
LONGEST_PATH = 103  # of a Unix socket on macOS; Linux takes 107
USUAL = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def scratch_folder(prefix: str, socket_name: str = "", keep: bool = False) -> Iterator[str]:
    """Give a folder that only this user can open. With a `socket_name`, its path is short enough for that.

    A scheduler's TMPDIR often is not.
    """
    room = LONGEST_PATH - len(f"/{prefix}12345678/{socket_name}")
    parents = [os.environ.get("RAY_TMPDIR"), tempfile.gettempdir(), *USUAL]
    fitting = [
        os.path.abspath(one) for one in parents if one and len(os.fsencode(os.path.abspath(one))) <= room
    ]
    for parent in fitting if socket_name else [tempfile.gettempdir()]:
        with suppress(OSError):
            os.makedirs(parent, exist_ok=True)
            folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
            break
    else:
        raise BadInput(f"no temporary folder can be made: set RAY_TMPDIR to one of at most {room} characters")
    for place in {parent, tempfile.gettempdir(), *fitting[:1]}:
        remove_abandoned(Path(place))
    with open(Path(folder, f"{OWNER}.new"), "wb") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        if not keep:
            os.rename(owner.name, Path(folder, owner_name()))  # only now, or it would look abandoned
        try:
            yield folder
        finally:
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)


def owner_name() -> str:
    """On a shared disk, another machine's lock may not show, so each removes only its own folders."""
    return f"{OWNER}-{os.uname().nodename}"


def remove_abandoned(parent: Path) -> None:
    for folder in parent.glob("ray*-*"):
        with suppress(OSError), open(folder / owner_name(), "rb") as owner:
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
