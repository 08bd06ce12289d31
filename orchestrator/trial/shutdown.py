"""Ending a trial as Python ends a program, but within a time limit.

Python's own shutdown would wait for ever for a thread. In a forked trial it would also run the launcher's
exit handlers, and so remove things that later trials need.
"""

import atexit
import gc
import io
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

WORKERS_S = 3  # for threads, and as long again for processes
HANDLERS_S = 20
CUT_SHORT = 75  # the trial's exit status if a step did not finish
# Objects that are no streams, and finish their file when they are collected.
CLOSED_ON_COLLECTION = {("zipfile", "ZipFile"), ("tempfile", "_TemporaryFileCloser")}

_opened_on_import: list[Any] = []


class TooLate(BaseException):
    """A step of the shutdown has used up its time."""


def before_forking() -> None:
    """Flush the files that imports have opened, or each trial would write their buffers again."""
    _opened_on_import.extend(writable_files())
    flush(_opened_on_import)


def disown() -> None:
    """Forget the exit handlers that this process inherited. Call it before the task runs."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for inherited in list(finalize._registry):
        inherited.atexit = False
    finalize._registered_with_atexit = False
    gc.freeze()  # so that the search for open files sees only what the trial has made


def finish() -> bool:
    """Wait for threads, run exit handlers, end workers and close files. Return whether all of it finished."""
    multiprocessing = sys.modules.get("multiprocessing.util")
    steps: list[tuple[str, float, Callable[[], object]]] = [
        ("threads", WORKERS_S, threading._shutdown),  # type: ignore[attr-defined]
        ("exit handlers", HANDLERS_S, atexit._run_exitfuncs),
    ]
    if multiprocessing:
        atexit.unregister(multiprocessing._exit_function)
        steps.append(("processes", WORKERS_S, multiprocessing._exit_function))
    steps.append(("open files", HANDLERS_S, close_files))
    late: list[str] = []
    for what, seconds, step in steps:
        with suppress(TooLate), time_limit(seconds, what, late):
            step()
    for message in late:
        with suppress(OSError, ValueError):
            print(message, file=sys.__stderr__, flush=True)
    return not late


@contextmanager
def time_limit(seconds: float, what: str, late: list[str]) -> Iterator[None]:
    """Interrupt the block after `seconds`, and say so in `late`, since `atexit` swallows exceptions."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        late.append(f"raysweep: stopped waiting for the task's {what} after {seconds:g} s")
        raise TooLate

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def close_files() -> None:
    if logging := sys.modules.get("logging"):
        logging.shutdown()
    flush([sys.stdout, sys.stderr])
    files = writable_files()
    for file in files:
        if layer(file) == 0:
            with suppress(Exception):
                file.close()
    for holder in instances(lambda kind: (kind.__module__, kind.__name__) in CLOSED_ON_COLLECTION):
        with suppress(Exception):
            holder.__del__()
    for file in sorted(files, key=layer):
        with suppress(Exception):
            file.close()
    flush(_opened_on_import)


def layer(file: Any) -> int:
    """Return how close a stream is to the disk. Text is written through gzip, and that through a buffer."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, io.RawIOBase):
        return 3
    return 2 if isinstance(file, io.BufferedWriter | io.BufferedRandom) else 1


def writable_files() -> list[Any]:
    found = []
    for file in instances(lambda kind: issubclass(kind, io.IOBase)):
        with suppress(Exception):  # it is closed, or was never fully built
            if file.writable():
                found.append(file)
    return found


def instances(is_wanted: Callable[[type], bool]) -> list[Any]:
    objects = gc.get_objects()
    wanted = set()
    for key, kind in {id(type(one)): type(one) for one in objects}.items():
        with suppress(Exception):  # a metaclass can make any test fail
            if is_wanted(kind):
                wanted.add(key)
    return [one for one in objects if id(type(one)) in wanted]


def flush(files: list[Any]) -> None:
    for file in files:
        with suppress(Exception):
            file.flush()
