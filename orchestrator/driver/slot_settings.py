"""Putting together what every slot is told."""

import os
from collections.abc import Mapping, Sequence

from orchestrator.command import packing
from orchestrator.command.task import Command
from orchestrator.errors import BadInput
from orchestrator.model.needs import Needs
from orchestrator.model.plan import Plan
from orchestrator.model.task import declared
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.needs import preparations
from orchestrator.plan.options import Options
from orchestrator.plan.source import Source, pack
from orchestrator.slot import gpus
from orchestrator.slot.settings import SlotSettings
from orchestrator.version import VERSION

FORWARDED = ("HF_TOKEN", "HF_HOME", "HF_ENDPOINT")
FORWARDED_PREFIX = "HF_HUB_"


def settings(
    sweep: SweepDefinition, plan: Plan, needs: Mapping[str, Needs], options: Options
) -> SlotSettings:
    declaration = declared(sweep.task)
    return SlotSettings(
        version=VERSION,
        source=source(sweep, plan),
        environments=list(dict.fromkeys(need.environment for need in needs.values())),
        setup=declaration.setup,
        preparations=preparations(declaration, plan, needs),
        forwarded=forwarded(options.forward_env),
        cwd=os.getcwd(),
        driver_on_gpus={uuid: {os.getpid()} for uuid in gpus.used_by_this_process()},
        timeout=options.timeout,
        grows=plan.grows if plan.policy.skip_larger else [],
        keep_contaminated=options.keep_contaminated,
        is_command=isinstance(sweep.task, Command),
    )


def source(sweep: SweepDefinition, plan: Plan) -> Source:
    if isinstance(sweep.task, Command):
        return packing.pack(sweep.task, plan.configs.values())
    origin = sweep.origin
    return pack(sweep.task, origin.python_file, origin.yaml_file.parent if origin.yaml_file else None)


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
