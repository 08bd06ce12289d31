"""`--debug`: one config in this process, with no Ray and no run folder, so that a debugger can follow it."""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from orchestrator.driver.job import compile_sweep, expand, secrets_of
from orchestrator.errors import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.measure.team import Meeting
from orchestrator.model import variables
from orchestrator.model.config import label
from orchestrator.model.readout import CASE, Readout
from orchestrator.model.roofline import Work, rates
from orchestrator.model.status import Status
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import Options
from orchestrator.slot.server.process import running
from orchestrator.subjects.build import subject_of
from orchestrator.terminal.text import console, say
from orchestrator.trial import loading, outcome, own, rank


def debug(sweep: SweepDefinition, options: Options) -> int:
    """What the task raises is left uncaught, for `python -m pdb`."""
    subject, refusal = subject_of(sweep, options), "--debug runs the task in this process, so it cannot have"
    if options.git is not None or options.packages or subject.declaration.packages:
        raise BadInput(f"{refusal} other revisions or packages")
    if options.cold and not subject.setup:
        raise BadInput(f"{refusal} the empty caches of --cold")
    plan = expand(sweep, options, "debug")
    key, stored = next(iter(plan.configs.items()))
    config = secrets_of(sweep, options, plan).known.reveal(stored)
    environment = subject.environment(config)
    if environment.python and os.path.abspath(os.path.expanduser(environment.python)) != sys.executable:
        raise BadInput(
            f"--debug runs the task in this process, and it needs the interpreter {environment.python}. "
            "There, import the task and call it like any function"
        )
    if ranks := subject.resources(config).ranks:
        if ranks > 1:
            raise BadInput(f"--debug runs one process, and this config has {ranks} ranks; choose one with 1")
        with own.free_port() as port:
            os.environ.update(rank.variables(Meeting("127.0.0.1", 0, port, ""), [1], 0, 0))
    os.environ.update(variables.expand(dict(environment.env), os.environ))
    say(console(stderr=True), f"Running in this process, unpinned and unsaved: {label(stored, plan.axes)}")

    if (prepare := subject.declaration.prepare) and (wanted := subject.preparation(config)) is not None:
        prepare(**loading.arguments(prepare, wanted))
    recorder.readout, recorder.work = None, []
    try:
        with ExitStack() as stack:
            function, arguments = subject.function, subject.arguments(config)
            if subject.setup:
                job = compile_sweep(sweep, options, plan=replace(plan, configs={key: stored}))
                source, tell = job.settings.task.source, partial(say, console(stderr=True))
                os.chdir(source.home)
                function = loading.find(source.task, [source.home])
                arguments = stack.enter_context(running(job.settings, job.call(key, config), tell))
            result = outcome.returned(function(**loading.arguments(function, arguments)))
    except Exception as error:
        if isinstance(error, BadInput) or not subject.program:
            raise
        result = outcome.raised(error)  # a command has no Python of the user's to debug
    for warning in recorder.warnings:
        say(console(stderr=True), f"The trial warned: {warning}.")
    out = console()
    if result["status"] is not Status.OK:
        say(console(stderr=True), result["error"])
        return 1
    for name, value in (result["metrics"] | rates([Work(**one) for one in recorder.work])).items():
        say(out, f"{name} = {value}")
    readout = Readout.from_message(recorder.readout) or Readout()
    for case in readout.cases:
        say(out, f"\n{CASE}={case.name}" + (f": {case.status}: {case.error}" if case.error else ""))
        for name, value in case.metrics.items():
            say(out, f"  {name} = {value} {readout.units.get(name, '')}".rstrip())
    return int(any(case.status.is_broken for case in readout.cases))
