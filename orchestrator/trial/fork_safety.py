"""Whether this process, after its imports, can still be forked."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from orchestrator.measure.libraries import cuda_driver, loaded
from orchestrator.trial.process_tree import has_children

STANDARD_LIBRARY = os.path.dirname(os.__file__)

_exit_handlers: list[str] = []  # the user's files that have registered one


@contextmanager
def watching_exit_handlers(home: str) -> Iterator[None]:
    """Note the exit handlers that the code in `home` registers. A forked trial would not run them."""
    register = atexit.register

    def noting(*arguments: Any, **named: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename
        if (
            file.startswith(home + os.sep)
            and "site-packages" not in file
            and not file.startswith(STANDARD_LIBRARY)
        ):
            _exit_handlers.append(os.path.basename(file))
        return register(*arguments, **named)

    atexit.register = noting
    try:
        yield
    finally:
        atexit.register = register


def hazard() -> str | None:
    if sys.platform != "linux":
        return f"forking is not safe on {sys.platform}"
    if cuda_driver():
        return "CUDA was initialised on import"
    if threads := [t.name for t in threading.enumerate() if t is not threading.current_thread()]:
        return f"a thread was started on import ({threads[0]})"
    if used_openmp():
        return "an OpenMP thread pool was used on import"
    if has_children():
        return "a child process was started on import"
    if _exit_handlers:
        return f"an exit handler was registered on import ({_exit_handlers[0]})"
    return None


def used_openmp() -> bool:
    """GNU OpenMP hangs in a forked child once its pool exists. Counting threads cannot tell, since harmless
    ones start on import too; asking it to end its pool can."""
    before = len(os.listdir("/proc/self/task"))
    for library in loaded("libgomp"):
        if hasattr(library, "omp_pause_resource_all"):
            library.omp_pause_resource_all(1)
    threading.Event().wait(0.01)  # a joined thread leaves /proc a moment later
    return len(os.listdir("/proc/self/task")) < before
