"""Joining a running Ray cluster, or starting a private one."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from orchestrator.cluster import compat
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.slot import topology

ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the whole working directory
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds every port to the loopback address
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill the slot; the kernel kills just the trial
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
}
OBJECT_STORE_BYTES = 2**30


@contextmanager
def connected(
    address: str | None,
    verbose: bool,
    notice: Callable[[str], None],
    before_private_start: Callable[[], None] = lambda: None,
) -> Iterator[bool]:
    """Yields whether the cluster is somebody else's, and so may have other machines."""
    with compat.variables_set(ALWAYS):
        import ray

        if ray.is_initialized():
            yield True
            return
        address = choose(address, notice)
        quiet = {"logging_level": logging.INFO if verbose else logging.CRITICAL, "log_to_driver": verbose}
        handler = signal.getsignal(signal.SIGTERM)
        hook = sys.excepthook
        try:
            if address:
                join(address, quiet)
            else:
                before_private_start()
                start_twice_if_needed(quiet, notice)
            yield bool(address)
        finally:
            ray.shutdown()
            sys.excepthook = hook
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)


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
    if (started := compat.started_address()) and answers(started):
        return started
    if asked:
        raise BadInput("--address auto finds no running Ray cluster on this machine")
    if started:
        notice(f"The Ray cluster that was started at {started} no longer answers. Using this machine alone.")
    return None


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
        with compat.one_try_to_join():
            ray.init(address=address, **options)
    except Exception as error:
        raise BadInput(
            f"cannot join the Ray cluster at {address}: {error.__cause__ or error}".strip()
        ) from error


def start_twice_if_needed(options: dict[str, Any], notice: Callable[[str], None]) -> None:
    """On a busy machine Ray can miss its own fixed deadlines, so one failure is not final."""
    import ray

    try:
        start(options)
    except SweepStopped as error:
        notice(f"Ray did not start; trying once more. ({error.__cause__})")
        ray.shutdown()
        start(options)


def start(options: dict[str, Any]) -> None:
    import ray

    with compat.variables_set(PRIVATE), compat.off_the_network():
        try:
            compat.make_token()
            ray.init(
                address="local",
                num_cpus=topology.cpu_count(),  # Ray's own count ignores cpusets
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                **options,
            )
        except Exception as error:
            raise SweepStopped(f"cannot start Ray: {error}") from error
