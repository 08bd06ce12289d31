"""`--debug`: one config in this process, with no Ray and no run folder, so that a debugger can follow it."""

import os
import sys
from dataclasses import replace

from orchestrator.command import variables
from orchestrator.command.task import Command
from orchestrator.errors import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.model.config import label
from orchestrator.model.status import Status
from orchestrator.model.task import declared
from orchestrator.plan.definition import SweepDefinition, sweep_name
from orchestrator.plan.expand import expand
from orchestrator.plan.needs import needs, preparations
from orchestrator.plan.options import Options
from orchestrator.terminal.text import console, say
from orchestrator.trial import loading, outcome


def debug(sweep: SweepDefinition, options: Options) -> int:
    """What the task raises is left uncaught, for `python -m pdb`."""
    declaration, plan = declared(sweep.task), expand(sweep, options, sweep_name(sweep))
    key, config = next(iter(plan.configs.items()))
    one = replace(plan, configs={key: config})
    wanted = needs(declaration, one)
    environment = wanted[key].environment
    if environment.python and os.path.abspath(os.path.expanduser(environment.python)) != sys.executable:
        raise BadInput(
            f"--debug runs the task in this process, and it needs the interpreter {environment.python}. "
            "There, import the task and call it like any function"
        )
    env = dict(environment.env)
    os.environ.update(variables.expand(env, os.environ) if isinstance(sweep.task, Command) else env)
    say(console(stderr=True), f"Running in this process, unpinned and unsaved: {label(config, plan.axes)}")

    for calls in preparations(declaration, one, wanted).values():
        assert declaration.prepare
        declaration.prepare(**loading.arguments(declaration.prepare, calls[0]))
    result = outcome.returned(sweep.task(**loading.arguments(sweep.task, config)))
    for warning in recorder.warnings:
        say(console(stderr=True), f"The trial warned: {warning}.")
    out = console()
    if result["status"] is not Status.OK:
        say(console(stderr=True), result["error"])
        return 1
    for name, value in result["metrics"].items():
        say(out, f"{name} = {value}")
    return 0
