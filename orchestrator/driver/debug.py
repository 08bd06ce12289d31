"""`--debug`: one config in this process, with no Ray and no run folder, so that a debugger can follow it."""

import os
import sys
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.command import own, variables
from orchestrator.command.task import Command
from orchestrator.driver import slot_settings
from orchestrator.errors import BadInput
from orchestrator.measure.recorder import recorder
from orchestrator.measure.team import Meeting
from orchestrator.model.config import Config, label
from orchestrator.model.readout import CASE, Readout
from orchestrator.model.status import Status
from orchestrator.model.task import declared
from orchestrator.plan.definition import SweepDefinition, sweep_name
from orchestrator.plan.expand import expand
from orchestrator.plan.needs import needs, preparations
from orchestrator.plan.options import Options
from orchestrator.serving.served import Served, client_of
from orchestrator.slot import gpus
from orchestrator.slot.masking import Secrets
from orchestrator.slot.pool import CannotPrepare, Pool
from orchestrator.slot.server import RunningServer
from orchestrator.slot.settings import SlotSettings
from orchestrator.terminal.text import console, say
from orchestrator.trial import loading, outcome, rank, seeding


def debug(sweep: SweepDefinition, options: Options) -> int:
    """What the task raises is left uncaught, for `python -m pdb`."""
    if options.git is not None or options.packages or declared(sweep.task).packages:
        raise BadInput("--debug runs the task in this process, so it cannot have other revisions or packages")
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
    if ranks := wanted[key].resources.ranks:
        if ranks > 1:
            raise BadInput(f"--debug runs one process, and this config has {ranks} ranks; choose one with 1")
        with own.free_port() as port:
            os.environ.update(rank.variables(Meeting("127.0.0.1", 0, port, ""), [1], 0, 0))
    env = dict(environment.env)
    os.environ.update(
        variables.expand(env, os.environ) if isinstance(client_of(sweep.task), Command) else env
    )
    say(console(stderr=True), f"Running in this process, unpinned and unsaved: {label(config, plan.axes)}")

    for calls in preparations(declaration, one, wanted).values():
        assert declaration.prepare
        declaration.prepare(**loading.arguments(declaration.prepare, calls[0]))
    recorder.readout = None
    try:
        if isinstance(sweep.task, Served):
            result = outcome.returned(
                call_client(slot_settings.settings(sweep, one, wanted, options), config)
            )
        else:
            result = outcome.returned(sweep.task(**loading.arguments(sweep.task, config)))
    except Exception as error:
        if isinstance(error, BadInput) or not isinstance(client_of(sweep.task), Command):
            raise
        result = outcome.raised(error)  # a command has no Python of the user's to debug
    for warning in recorder.warnings:
        say(console(stderr=True), f"The trial warned: {warning}.")
    out = console()
    if result["status"] is not Status.OK:
        say(console(stderr=True), result["error"])
        return 1
    for name, value in result["metrics"].items():
        say(out, f"{name} = {value}")
    readout = Readout.from_message(recorder.readout) or Readout()
    for case in readout.cases:
        say(out, f"\n{CASE}={case.name}" + (f": {case.status}: {case.error}" if case.error else ""))
        for name, value in case.metrics.items():
            say(out, f"  {name} = {value} {readout.units.get(name, '')}".rstrip())
    return int(any(case.status.is_broken for case in readout.cases))


def call_client(settings: SlotSettings, config: Config) -> Any:
    """Start the config's server, and call its client in this process."""
    assert settings.server
    os.chdir(settings.source.home)
    client = loading.find(settings.source.task, [settings.source.home])
    stop, out = threading.Event(), console(stderr=True)
    with closing(Pool(settings.server.launching, ",".join(gpus.visible_ids()), 1, stop)) as pool:
        try:
            server = RunningServer(settings.server, pool, config, Secrets(pool.variables()), stop)
        except CannotPrepare as error:
            raise BadInput(str(error)) from None
        try:
            server.start(None, seeding.IMPORT_SEED, partial(say, out))
            return client(**loading.arguments(client, server.client_arguments(config, seeding.IMPORT_SEED)))
        finally:
            server.end()
            say(out, f"The server's log:\n{server.take_log().decode(errors='replace')}")
