"""Joining a running Ray cluster, or starting a private one."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from orchestrator.cluster import compat, job_nodes, private
from orchestrator.cluster.slurm import Share, SlurmJob
from orchestrator.errors import BadInput
from orchestrator.slot import gpus, topology

ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the whole working directory
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


@contextmanager
def connected(
    address: str | None,
    verbose: bool,
    notice: Callable[[str], None],
    before_private_start: Callable[[], int] = lambda: 0,
) -> Iterator[bool]:
    """Connect to Ray. Yield whether the cluster was running already, and so may grow or shrink.

    `before_private_start` returns how many slots this machine will probably have.
    """
    with compat.variables_set(ALWAYS):
        import ray

        if ray.is_initialized():
            yield True
            return
        options: dict[str, Any] = {
            "logging_level": logging.INFO if verbose else logging.CRITICAL,
            "log_to_driver": verbose,
        }
        if running := choose(address, notice):
            try:
                join(running, options)
                yield True
            finally:
                ray.shutdown()
            return
        job = job_to_use(address, notice)
        options["workers"] = before_private_start() if not job or job.node else 0
        if job and spreads(job, address):
            with job_nodes.ray_on_all(job, options, notice):
                yield False
        else:
            with private.head(job.share() if job else Share(topology.cpu_count()), options, notice):
                yield False


def is_local(asked: str | None) -> bool:
    return (asked or os.environ.get("RAY_ADDRESS")) == "local"


def spreads(job: SlurmJob, asked: str | None) -> bool:
    """Return whether a private Ray takes in other nodes of a Slurm job."""
    return job.has_other_nodes and not job.is_task and not is_local(asked)


def job_to_use(asked: str | None, notice: Callable[[str], None]) -> SlurmJob | None:
    """Return the Slurm job that bounds a private Ray, and say what of it or of its node stays unused."""
    job = SlurmJob.of(os.environ)
    if not job or (is_local(asked) and not job.node):
        return None
    if job.is_task and job.has_other_nodes and not is_local(asked):
        notice("Under srun a sweep uses only its own task's share. Start it without srun to use every node.")
    if job.node and not job.share().gpus and gpus.visible_ids():
        notice(f"Slurm job {job.id} has none of this node's GPUs. Ask for them with --gpus-per-node.")
    return job


def choose(asked: str | None, notice: Callable[[str], None]) -> str | None:
    """The address to join. Ray's own "auto" would also pick another sweep's private Ray."""
    asked = asked or os.environ.get("RAY_ADDRESS")
    if asked == "local":
        return None
    if asked and "://" in asked:
        raise BadInput(f"cannot join {asked}: give the head's HOST:PORT, or use `ray job submit`")
    if asked and asked != "auto":
        if not answers(asked):
            raise BadInput(f"no Ray cluster answers at {asked}; an address is HOST:PORT")
        return asked
    started = compat.started_address()
    if not asked and (job := SlurmJob.of(os.environ)) and not has_started_ray(job, started):
        return None
    if started and answers(started):
        return started
    if asked:
        raise BadInput("--address auto finds no running Ray cluster on this machine")
    if started:
        notice(f"The Ray cluster that was started at {started} no longer answers. Using this machine alone.")
    return None


def has_started_ray(job: SlurmJob, address: str | None) -> bool:
    """Return whether the Ray at `address` is this job's own, and not that of another on the same node."""
    for process in psutil.process_iter(["cmdline", "environ"]) if address else ():
        if f"--gcs-address={address}" in (process.info["cmdline"] or ()):
            theirs = SlurmJob.of(process.info["environ"] or {})
            if theirs and theirs.id == job.id:
                return True
    return False


def answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError):
        return False
    return True


def join(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        with compat.one_try_to_join(), compat.signal_handlers_kept():
            ray.init(address=address, **options)
    except Exception as error:
        raise BadInput(
            f"cannot join the Ray cluster at {address}: {error.__cause__ or error}".strip()
        ) from error
