"""What the engine's tests share."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import psutil

from orchestrator import Sweep, grid
from orchestrator.cli.run import load_sweep
from orchestrator.driver.dispatcher import pairings, screening_of
from orchestrator.driver.job import compile_sweep, expand
from orchestrator.model.needs import Resources
from orchestrator.model.output import OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import Block, Trial, TrialSpec
from orchestrator.plan.definition import Origin
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.slot.events import Finished
from orchestrator.slot.settings import MOST_LANES, BlockRequest
from orchestrator.slot.slot import Slot
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Journal
from orchestrator.subjects.command.subject import Command

ROOT = Path(__file__).parent.parent
# Real runs of the studies on an H100. Unlike those in examples/, they never change.
FROZEN = {path.name.removesuffix("-h100"): path for path in ROOT.glob("tests/released/*/*-h100")}
HEADER = """\
import os, signal, subprocess, sys, time
from pathlib import Path
from orchestrator import *
"""
FOOTER = '\nif __name__ == "__main__":\n    sweep.main()\n'
numbers = count()


def write_sweep(folder, body, name=None):
    file = Path(folder, f"{name or f'case{next(numbers)}'}.py")
    file.write_text(HEADER + textwrap.dedent(body) + FOOTER)
    return file


def sweep_of(folder, body):
    return load_sweep(str(write_sweep(folder, body)))


def command_sweep(folder, line, configs=None, question=None, **keys):
    """The sweep of a command that runs in `folder`, as a YAML file there would give it."""
    sweep = Sweep(Command(line, **keys), configs or grid(), **question or {})
    sweep.origin = Origin(yaml_file=Path(folder, "sweep.yaml"))
    return sweep


def job_of(sweep, **options):
    return compile_sweep(sweep, Options.checked(**options))


def words_of(job):
    """Each config's program and arguments."""
    template = job.subject.function.template
    return [template.arguments(job.call(*item).arguments) for item in job.plan.configs.items()]


def on_a_slot(sweep, visible="", threads=1, **options):
    """Run each config once in real processes, without Ray. Returns the slot's events, but for its checks."""
    with closing(Bench(sweep, visible, threads, **options)) as bench:
        return [event for event in bench.run() if not isinstance(event, OutputCheck)]


class Bench:
    """A slot, and the state of the run that its blocks belong to."""

    def __init__(self, sweep, visible="", threads=1, **options):
        options = Options.checked(**options)
        self.job = compile_sweep(sweep, options)
        self.plan, settings = self.job.plan, self.job.settings
        self.state = RunState(self.plan)
        self.reserved = Resources(1) if visible else Resources(0, 1)
        self.slot = Slot(settings, visible, threads)

    def request(self, keys, repeat):
        specs = [TrialSpec(key, repeat) for key in keys]
        return BlockRequest(
            block=Block("block", Resources(), specs),
            pairings=pairings(self.state, specs),
            configs=self.plan.configs,
            calls={key: self.job.call(key, config) for key, config in self.plan.configs.items()},
            reserved=self.reserved,
            hardware=None,
            set_aside=[],
            ranks={key: need.resources.ranks for key, need in self.job.needs.items()},
            screening=screening_of(self.plan, list(self.plan.configs), MOST_LANES) if repeat < 0 else None,
        )

    def run(self, keys=None, repeat=0):
        """Run one block, by default of every config. Yields its events, once the state has them."""
        for event in self.slot.run(self.request(keys or self.plan.configs, repeat), "here"):
            if isinstance(event, Finished):
                self.state.add(event.trial, event.exclusion)
            elif isinstance(event, OutputCheck):
                self.state.add_check(event)
            yield event

    def close(self):
        self.slot.close()


def trial_of(plan, key, repeat, status="ok", block=None, **metrics):
    config, number = plan.configs[key], next(numbers)
    error = None if status == "ok" else f"it ended with {status}"
    return Trial(f"t{number}", key, config, repeat, block or f"b{repeat}", Status(status), error, metrics)


def state_with(plan, trials):
    state = RunState(plan)
    for trial in trials:
        state.add(trial)
    return state


def raysweep(*arguments, **how):
    command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **how)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def marked(mark):
    """The live processes that have inherited RAYSWEEP_TEST_MARK=`mark`."""
    found = []
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("RAYSWEEP_TEST_MARK") == mark and is_running(process.pid):
            found.append(process)
    return found


@contextmanager
def just_killed(driver, mark):
    """Kill a driver with SIGKILL. After the block, wait until nothing that it started is left."""
    family = psutil.Process(driver.pid).children(recursive=True)  # Ray's new titles can overwrite the mark
    driver.kill()
    driver.wait()
    deadline = time.monotonic() + 45  # Ray's agents would take over 60 s to end by themselves
    yield
    eventually(
        lambda: not marked(mark) and not any(is_running(child.pid) for child in family),
        deadline - time.monotonic(),
    )


def with_mark(mark):
    return os.environ | {"RAYSWEEP_TEST_MARK": mark}


def folder_with(path, sweep, metrics, repeats=3, plan_fields=None):
    """A run folder whose trials have `metrics(config, repeat)`, with no process behind them."""
    plan, folder = expand(sweep, Options.checked(repeats=repeats), "made"), Folder(path)
    folder.path.mkdir()
    folder.write_plan(replace(plan, **plan_fields or {}))
    with closing(Journal(folder.journal, 0)) as journal:
        for key, config in plan.configs.items():
            for repeat in range(repeats):
                journal.add(trial_of(plan, key, repeat, **metrics(config, repeat)))
    return folder.path
