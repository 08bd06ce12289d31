"""The exceptions that users see or raise."""

import difflib
from collections.abc import Iterable

NOTHING_LOST = "Finished trials are kept, and the same command resumes"
INTERRUPTED = f"raysweep: interrupted. {NOTHING_LOST}."
INTERRUPTED_STATUS = 130


class BadInput(ValueError):
    """The sweep cannot run as it was asked for. The command exits with status 2."""


class Misplaced(BadInput):
    """Bad input whose message names its file and line already."""


class SweepStopped(RuntimeError):
    """The sweep could not go on. Finished trials are kept, and the command exits with status 1."""


class Unsupported(Exception):
    """Raised by a task to say that this config cannot run here, and why."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> BadInput:
    """The error for a mistyped name, pointing to the nearest valid one."""
    names = list(valid)
    if not names:
        return BadInput(f"unknown {kind} {name!r}: there are none")
    nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
    return BadInput(f"unknown {kind} {name!r}; the nearest is {nearest!r} (valid: {', '.join(names)})")
