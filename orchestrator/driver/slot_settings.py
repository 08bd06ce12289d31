"""Putting together what every slot is told."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.command import packing
from orchestrator.command.task import Command
from orchestrator.errors import BadInput
from orchestrator.model.needs import Needs
from orchestrator.model.plan import Plan
from orchestrator.model.task import declared
from orchestrator.plan import fingerprint
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.needs import needs as needs_of
from orchestrator.plan.needs import preparations
from orchestrator.plan.options import Options
from orchestrator.plan.revisions import Shipping
from orchestrator.plan.source import IsRevised, Source, never, pack
from orchestrator.serving.client import LoadClient
from orchestrator.serving.served import Served
from orchestrator.slot import gpus
from orchestrator.slot.settings import ServerSettings, SlotSettings
from orchestrator.version import VERSION

FORWARDED = ("HF_TOKEN", "HF_HOME", "HF_ENDPOINT")
FORWARDED_PREFIX = "HF_HUB_"


def settings(
    sweep: SweepDefinition, plan: Plan, needs: Mapping[str, Needs], options: Options
) -> SlotSettings:
    task = sweep.task
    if not isinstance(task, Served):
        return under_test(sweep, task, plan, needs, options)
    command, server = task.command, task.server
    launching = under_test(sweep, command, plan, needs_of(declared(command), plan), options)
    client = source(sweep, task.client, plan, needs)
    digest = fingerprint.current([client.digest, launching.source.digest, str(server.reset)])
    warnings = client.warnings + launching.source.warnings
    both = replace(client, digest=digest, first_digest=None, warnings=warnings)
    return replace(
        of_task(task.client, both, plan, needs, options),
        server=ServerSettings(
            command=command,
            launching=launching,
            axes=plan.setup_axes or [],
            ready=server.ready,
            reset=server.reset,
            timeout=min(server.timeout, options.timeout) if "timeout" in options.given else server.timeout,
            client_takes=task.client_takes(),
            prompts_follow_seed=isinstance(task.client, LoadClient),
        ),
    )


def under_test(
    sweep: SweepDefinition, task: Callable[..., Any], plan: Plan, needs: Mapping[str, Needs], options: Options
) -> SlotSettings:
    """Return the settings of what revisions and `--with` apply to: the task, or else its server."""
    shipment = None
    if plan.revisions:
        shipping = Shipping(sweep, plan, None if isinstance(task, Command) else sweep.origin.python_file)
        packed, shipment = shipping.shipped(source(sweep, task, plan, needs, shipping.is_revised))
        if isinstance(task, Command):
            packed = replace(packed, warnings=packed.warnings + paths_into(shipment.root, task))
    else:
        packed = source(sweep, task, plan, needs)
    if plan.packages:
        packed = replace(
            packed, digest=fingerprint.current([packed.digest, *plan.packages]), first_digest=None
        )
    return replace(of_task(task, packed, plan, needs, options), shipment=shipment, requirements=plan.packages)


def paths_into(root: str, command: Command) -> list[str]:
    """Return a warning for each word that names the user's own checkout, in which no revision is."""
    words = map(os.path.expanduser, [*command.template.words, *command.template.stored.values()])
    return [
        f"{word} is your own checkout's at every revision; a relative path would be the revision's"
        for word in words
        if f"{root}/" in word and not Path(word).name.startswith("python")
    ]


def held_fixed(settings: SlotSettings) -> list[str]:
    """Return the paths that do not follow the revision."""
    tested = settings.server.launching if settings.server else settings
    if not tested.shipment:
        return []
    return list(dict.fromkeys([*tested.shipment.fixed_paths, *tested.source.beside]))


def of_task(
    task: Callable[..., Any], packed: Source, plan: Plan, needs: Mapping[str, Needs], options: Options
) -> SlotSettings:
    declaration = declared(task)
    return SlotSettings(
        version=VERSION,
        source=packed,
        environments=list(dict.fromkeys(need.environment.at(None) for need in needs.values())),
        setup=declaration.setup,
        preparations=preparations(declaration, plan, needs),
        forwarded=forwarded(options.forward_env),
        cwd=os.getcwd(),
        driver_on_gpus={uuid: {os.getpid()} for uuid in gpus.used_by_this_process()},
        timeout=options.timeout,
        grows=plan.grows if plan.policy.skip_larger else [],
        keep_contaminated=options.keep_contaminated,
        is_profiled=options.profiled,
        is_command=isinstance(task, Command),
        outside_axes=plan.outside_axes,
        program=task.template.words[0] if isinstance(task, Command) else None,
        start_id=secrets.token_hex(8),
    )


def source(
    sweep: SweepDefinition,
    task: Callable[..., Any],
    plan: Plan,
    needs: Mapping[str, Needs],
    is_revised: IsRevised = never,
) -> Source:
    origin = sweep.origin
    if isinstance(task, Command):
        return packing.pack(task, plan.configs.values(), is_revised)
    if isinstance(task, LoadClient):
        home = Path(sweep.task.command.folder)
        return task.pack(plan.configs.values(), home, plan.question.require, sweep.task.server.reset)
    preloads = sorted({module for need in needs.values() for module in need.environment.preload})
    folder = origin.yaml_file.parent if origin.yaml_file else None
    return pack(task, origin.python_file, folder, is_revised, preloads)


def forwarded(named: Sequence[str]) -> dict[str, str]:
    for name in named:
        if "=" in name:
            raise BadInput(
                f"--forward-env takes a name alone; set {name.partition('=')[0]} in the environment"
            )
        if name not in os.environ:
            raise BadInput(f"--forward-env {name}: that variable is not set")
    wanted = {*named, *FORWARDED}
    if not has_rays_thread_count():
        wanted.add("OMP_NUM_THREADS")
    return {
        name: text for name, text in os.environ.items() if name in wanted or name.startswith(FORWARDED_PREFIX)
    }


def has_rays_thread_count() -> bool:
    """Return whether OMP_NUM_THREADS is the 1 that `ray submit`, `ray exec` and `ray job submit` export."""
    over_ssh = os.environ.get("PYTHONWARNINGS") == "ignore"  # Ray exports the two together
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return os.environ.get("OMP_NUM_THREADS") == "1" and (over_ssh or in_job)
