"""Starting the task's imports while a private Ray starts. Each takes many seconds."""

import threading
from collections import Counter
from collections.abc import Sequence

from orchestrator.driver.job import Job
from orchestrator.errors import BadInput
from orchestrator.model.capacity import Capacity, Node, reserve
from orchestrator.model.needs import Needs
from orchestrator.model.trial import TrialSpec
from orchestrator.slot import gpus, topology
from orchestrator.slot.handover import EarlyLaunchers
from orchestrator.slot.launcher import CannotImport, LauncherDied
from orchestrator.slot.pool import Pool


def head_start(launchers: EarlyLaunchers, job: Job, wanted: Sequence[TrialSpec]) -> None:
    """Start a launcher for each slot that Ray will probably open first, up to one for each block.

    If the guess is wrong, the slots start their own.
    """
    settings = job.settings
    if not wanted or settings.task.program:  # a command has nothing to import
        return
    need = job.needs[wanted[0].key]
    if not need.environment.fork or need.environment.needs_building:
        return
    blocks = len({(job.plan.workload_of(spec.key), spec.repeat) for spec in wanted})
    most = min(blocks, max(1, topology.cpu_count() // 2))  # Ray gives up if its own start is starved
    for visible, threads in likely_slots(need)[:most]:
        pool = Pool(settings, settings.task, visible, threads, threading.Event())
        try:
            launchers.add(pool.signature(need.environment), pool.start_launcher(need.environment))
        except (CannotImport, LauncherDied):  # a slot meets the same fault, and reports it
            return


def likely_slots(need: Needs) -> list[tuple[str, int]]:
    """Return the GPU and the number of threads of each slot that this machine has for such trials."""
    ids, cpus = gpus.visible_ids(), topology.cpu_count()
    capacity = Capacity(Counter({Node(len(ids), cpus): 1}))
    try:
        held = reserve([need.resources], capacity, None)[need.resources]
    except BadInput:
        return []
    if held.ranks and held.ranks > 1:
        return [("", held.cpus or 1)] if not held.gpus else []
    if not held.gpus:
        return [("", held.cpus or 1)] * capacity.slots(held)
    if held.gpus > 1:  # Ray decides which GPUs go together
        return []
    return [(gpu, held.cpus or max(1, cpus // len(ids))) for gpu in ids]
