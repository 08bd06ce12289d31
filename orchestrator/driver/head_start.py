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


def head_start(launchers: EarlyLaunchers, job: Job, wanted: Sequence[TrialSpec], most: int | None) -> int:
    """Start launchers for the slots that Ray will probably open first. Return the number of those slots.

    `most` limits the trials at once. If the guess is wrong, the slots start their own.
    """
    if not wanted:
        return 0
    settings, need = job.settings, job.needs[wanted[0].key]
    blocks = len({(job.plan.workload_of(spec.key), spec.repeat) for spec in wanted})
    slots = likely_slots(need)[:blocks][:most]
    # A command has nothing to import.
    if need.environment.fork and not need.environment.needs_building and not settings.task.program:
        for visible, threads in slots[: max(1, topology.cpu_count() // 2)]:  # Ray's start needs cores too
            pool = Pool(settings, settings.task, visible, threads, threading.Event())
            try:
                launchers.add(pool.signature(need.environment), pool.start_launcher(need.environment))
            except (CannotImport, LauncherDied):  # a slot meets the same fault, and reports it
                break
    return max(1, len(slots))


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
