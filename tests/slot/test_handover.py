"""A launcher that the driver started early serves the slot that it was started for, and no other."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator.slot.handover import EarlyLaunchers
from orchestrator.slot.pool import Pool
from tests.kit import eventually, is_running, job_of, sweep_of

BODY = """
    with open(Path(__file__).with_name("importers"), "a") as file:
        print(os.getpid(), file=file)
    def work(): return {}
    sweep = Sweep(work, grid())
"""


@pytest.mark.parametrize(("threads", "is_taken_over"), [(1, True), (2, False)])
def test_a_slot_takes_over_the_early_launcher_only_if_it_is_like_its_own(tmp_path, threads, is_taken_over):
    settings = job_of(sweep_of(tmp_path, BODY)).settings
    (environment,) = settings.task.environments

    def importers():
        return [int(pid) for pid in (tmp_path / "importers").read_text().split()][
            1:
        ]  # the first is this test

    with closing(EarlyLaunchers()) as early:
        first = Pool(settings, settings.task, "", 1, threading.Event())
        early.add(first.signature(environment), first.start_launcher(environment))
        (early_pid,) = eventually(importers)  # its imports ran with no slot waiting for them
        pool = Pool(
            replace(settings, early_launchers=early.address), settings.task, "", threads, threading.Event()
        )
        with closing(pool):
            assert (pool.get(environment).pid == early_pid) == is_taken_over
            assert is_running(early_pid) == is_taken_over
        assert not any(map(is_running, importers()))
