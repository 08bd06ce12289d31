"""A Ray that belongs to one sweep. Its ports, token and folder are its own, and it ends with the sweep."""

import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from orchestrator.cluster import compat
from orchestrator.cluster.slurm import Share
from orchestrator.errors import SweepStopped
from orchestrator.model.scratch import scratch_folder

SETTINGS = {
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill the slot; the kernel kills just the trial
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",  # only a dashboard reads them
    "RAY_worker_register_timeout_seconds": "600",  # on a crowded machine, starting it again only takes longer
    "RAY_gcs_server_port_wait_time_s": "600",
    "RAY_preload_python_modules": "orchestrator.cluster.actor",
    "RAY_JOB_CONFIG_JSON_ENV_VAR": None,  # these two would ask for a runtime_env
    "RAY_RUNTIME_ENV_HOOK": None,
}
OBJECT_STORE_BYTES = 2**30
LONGEST_SOCKET = "r/session_2026-12-31_23-59-59_999999_4194304/sockets/plasma_store"
# Kills its whole process group once it reads a line, or its standard input is closed.
KEEPER = "trap '' HUP TERM; read _; kill -s KILL 0"


@dataclass(frozen=True)
class Head:
    """What another node needs in order to join."""

    address: str
    token: str


@contextmanager
def head(
    share: Share, options: dict[str, Any], notice: Callable[[str], None], ip: str | None = None
) -> Iterator[Head]:
    """Start Ray and connect to it. It listens on `ip`, or else only on the loopback address.

    `options` are `compat.start_head`'s.
    """
    token = secrets.token_hex(32)
    for gap in compat.missing_protections(is_on_network=bool(ip)):
        notice(gap)
    with ExitStack() as stack:
        stack.enter_context(compat.token_required(token))
        folder = stack.enter_context(ray_folder(keep=options["log_to_driver"]))
        stack.enter_context(ending_with_this_process())
        stack.callback(compat.shut_down)
        try:
            address = start(share, folder, ip, options)
        except SweepStopped as error:  # on a busy machine Ray can miss its own fixed deadlines
            notice(f"Ray did not start; trying once more. ({error.__cause__})")
            compat.shut_down()
            address = start(share, folder, ip, options)
        yield Head(address, token)


def start(share: Share, folder: str, ip: str | None, options: dict[str, Any]) -> str:
    with compat.variables_set(SETTINGS):
        try:
            return compat.start_head(
                ip,
                folder,
                num_cpus=share.cpus,
                num_gpus=share.gpus,
                object_store_memory=OBJECT_STORE_BYTES,
                **options,
            )
        except Exception as error:
            raise SweepStopped(f"cannot start Ray: {error} (--verbose keeps its logs)") from error


@contextmanager
def worker(share: Share, head: Head) -> Iterator[None]:
    """Be a node of `head`."""
    with ExitStack() as stack:
        stack.enter_context(compat.token_required(head.token))
        stack.enter_context(compat.variables_set(SETTINGS))
        folder = stack.enter_context(ray_folder(keep=False))
        stack.enter_context(ending_with_this_process())
        sizes = {"num_cpus": share.cpus, "num_gpus": share.gpus, "object_store_memory": OBJECT_STORE_BYTES}
        stack.callback(compat.kill_node, compat.start_worker(head.address, folder, **sizes))
        yield


@contextmanager
def ending_with_this_process() -> Iterator[None]:
    """End the Ray that starts meanwhile, even if this process is killed.

    Left alone, Ray's agents would spend a minute on trying to tell the dead head that their node has died.
    """
    keeper = subprocess.Popen(["/bin/sh", "-c", KEEPER], stdin=subprocess.PIPE, preexec_fn=os.setpgrp)
    try:
        with compat.in_process_group(keeper.pid):
            yield
    finally:
        keeper.communicate(b"\n")  # a fork of this process may keep the pipe open


@contextmanager
def ray_folder(keep: bool) -> Iterator[str]:
    """Give a folder for Ray's sockets and logs. Ray's usual one is open to all of a machine's users."""
    with scratch_folder("ray-", LONGEST_SOCKET, keep) as folder:
        yield os.path.join(folder, "r")  # Ray opens the one that it is given to everybody
