"""Whether this process, after its imports, can still be forked."""

import os
import sys
import threading

from orchestrator.measure.libraries import cuda_driver, loaded
from orchestrator.trial.process_tree import has_children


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
