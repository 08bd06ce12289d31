"""Every use of Ray's private interface, and what differs between its releases."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partialmethod
from importlib import metadata
from typing import Any

import psutil
from packaging.version import Version

from orchestrator.cluster.quick_imports import import_ahead

FIRST_WITH_TOKENS, NEWEST_TESTED = (2, 52), (2, 61)
# A raylet dies with its two agents, and gives up if a port of theirs is 0 and they are slow to choose one.
IDLE_AGENT = "/bin/sh -c 'exec sleep 2147483647'"
NO_RUNTIME_ENVS = [f"--runtime_env_agent_command={IDLE_AGENT}", "--runtime_env_agent_port=-1"]
NO_METRICS = [f"--dashboard_agent_command={IDLE_AGENT}", "--metrics-agent-port=-1"]
NO_METRICS += ["--metrics_export_port=-1", "--dashboard_agent_listen_port=-1"]
# Before this release every process calls the metrics agent's port, so that agent must be there to hold it.
FIRST_WITHOUT_METRICS = (2, 55)


def release() -> tuple[int, ...]:
    """Return Ray's major and minor version, without importing it."""
    return Version(metadata.version("ray")).release[:2]


def missing_protections(is_on_network: bool) -> list[str]:
    """Return a warning for each protection that a private Ray of this release lacks."""
    if release() >= FIRST_WITH_TOKENS:
        return []
    who = "whoever can reach this job's nodes" if is_on_network else "any user of this machine"
    return [
        f"Ray {metadata.version('ray')} has no authentication, so {who} can run code as you "
        "while the sweep runs. Ray 2.52 has it."
    ]


@contextmanager
def variables_set(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables, or remove those that are None, and restore all afterwards."""
    before = dict(os.environ)
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute for a while. It must exist, so that a change in Ray cannot pass unnoticed."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def started_address() -> str | None:
    """Return the address that `ray start` left on this machine."""
    from ray._private.utils import read_ray_address

    return read_ray_address()


@contextmanager
def one_try_to_join() -> Iterator[None]:
    """If what answers at an address is not Ray, Ray would go on asking it for minutes."""
    from ray._private import ray_constants

    with replaced(ray_constants, "NUM_REDIS_GET_RETRIES", 1):
        yield


@contextmanager
def signal_handlers_kept() -> Iterator[None]:
    """Keep Ray from replacing the handlers of signals and of uncaught exceptions as it connects."""
    from ray._private import utils

    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        with replaced(utils, "set_sigterm_handler", do_nothing):
            yield
    finally:
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's C++ installs one too


def do_nothing(*arguments: object, **options: object) -> None:
    """Stands in for a function of Ray's."""


@contextmanager
def token_required(token: str) -> Iterator[None]:
    """Make the Ray that starts meanwhile demand this token, if its release can."""
    try:
        with variables_set({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
            read_authentication_again()
            yield
    finally:
        read_authentication_again()


def read_authentication_again() -> None:
    """Ray reads these variables only once in a process."""
    if release() >= FIRST_WITH_TOKENS:
        from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def deaf_to_termination() -> Iterator[None]:
    """Make the processes that start meanwhile ignore SIGTERM and SIGHUP. Their parent acts on those."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def in_process_group(group: int) -> Iterator[None]:
    """Make the processes that Ray starts meanwhile join this process group."""
    from ray._private import services

    start = services.ConsolePopen

    def start_in_group(*arguments: Any, preexec_fn: Callable[[], None], **options: Any) -> Any:
        def before_exec() -> None:
            os.setpgid(0, group)
            preexec_fn()

        return start(*arguments, preexec_fn=before_exec, **options)

    with replaced(services, "ConsolePopen", start_in_group):
        yield


@contextmanager
def without_agents(workers: int, meanwhile: Callable[[], None] = do_nothing) -> Iterator[None]:
    """Make a node that starts meanwhile only a raylet, with this many workers ahead of need.

    Nothing that runs on it may ask for a runtime_env. `meanwhile` is called while the raylet starts.
    """
    from ray._private import parameter, ray_constants, services, utils

    start = services.start_ray_process
    flags = [*NO_RUNTIME_ENVS, f"--num_prestart_python_workers={workers}"]
    flags += NO_METRICS if release() >= FIRST_WITHOUT_METRICS else []

    def start_lean(command: list[str], kind: str, *arguments: Any, **options: Any) -> Any:
        if kind != ray_constants.PROCESS_TYPE_RAYLET:
            return start(command, kind, *arguments, **options)
        raylet = start([*command, *flags], kind, *arguments, **options)  # of two like flags, the last counts
        meanwhile()
        return raylet

    # The default is a fixed port, which two Rays on one machine would fight over.
    with_free_port = partialmethod(parameter.RayParams.__init__, dashboard_agent_listen_port=0)
    with ExitStack() as stack:
        stack.enter_context(replaced(services, "start_ray_process", start_lean))
        stack.enter_context(replaced(parameter.RayParams, "__init__", with_free_port))
        stack.enter_context(replaced(utils, "get_dashboard_dependency_error", do_nothing))  # a slow import
        yield


def start_head(ip: str | None, folder: str, workers: int, **options: Any) -> str:
    """Start a head with no more than a sweep needs, and connect to it. Return its address."""
    import ray
    from ray._private import node, ray_constants

    with ExitStack() as stack:
        # On Linux too, this binds the ports to the loopback address.
        stack.enter_context(variables_set({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(bool(ip)))}))
        stack.enter_context(replaced(ray_constants, "ENABLE_RAY_CLUSTER", bool(ip)))
        # Even with the dashboard and usage statistics off, the API server asks cloud metadata addresses.
        stack.enter_context(replaced(node.Node, "start_api_server", do_nothing))
        stack.enter_context(replaced(node.Node, "start_monitor", do_nothing))  # it has a fixed port
        if not options["log_to_driver"]:
            stack.enter_context(replaced(node.Node, "start_log_monitor", do_nothing))
        # If Ray asks for the raylet too early, it sleeps for a second before it asks again.
        stack.enter_context(without_agents(workers, meanwhile=import_ahead))
        stack.enter_context(deaf_to_termination())
        stack.enter_context(signal_handlers_kept())
        where = {"_temp_dir": folder} | ({"_node_ip_address": ip} if ip else {})
        context = ray.init(address="local", include_dashboard=False, **where, **options)
    return str(context.address_info["gcs_address"])


def start_worker(address: str, folder: str, **sizes: Any) -> Any:
    """Start a node that joins the head at `address`. It ends with this process, or with `kill_node`."""
    from ray._private import node, parameter, services

    ip = services.get_node_ip_address(address)
    wanted = parameter.RayParams(gcs_address=address, node_ip_address=ip, temp_dir=folder, **sizes)
    with deaf_to_termination(), without_agents(workers=0):
        return node.Node(wanted, head=False, shutdown_at_exit=False, spawn_reaper=True)


def kill_node(node: Any) -> None:
    """Kill a node's processes, and those that they have started."""
    doomed = []
    for _, process in node.live_processes():
        with suppress(psutil.NoSuchProcess):
            doomed += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def shut_down() -> None:
    """Disconnect from the head that `start_head` started, and end it without waiting on SIGTERM."""
    import ray
    from ray._private import node

    reap = node.Node.kill_all_processes

    def kill(head: Any, **options: object) -> None:
        kill_node(head)
        reap(head, check_alive=False)

    with replaced(node.Node, "kill_all_processes", kill):
        ray.shutdown()


@dataclass(frozen=True)
class AutoscalerReport:
    manages_nodes: bool  # a cluster that was started by hand has an autoscaler too, which only watches
    is_launching: bool
    refusals: list[str]

    def has_refused(self, placement_group: Any) -> bool:
        return any(placement_group.id.hex() in refusal for refusal in self.refusals)


def autoscaler_report() -> AutoscalerReport:
    """Return what either of Ray's two autoscalers last said."""
    from ray._private import ray_constants, worker
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental import internal_kv

    status = GetClusterStatusReply.FromString(
        worker.global_worker.gcs_client.get_cluster_status(timeout_s=60)
    )
    second = status.autoscaling_state
    text = internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS)
    first = json.loads(text or "{}").get("autoscaler_report", {})
    has_node_types = any(not name.startswith("node_") for name in first.get("active_nodes", ()))
    launches = [second.pending_instance_requests, second.pending_instances]
    launches += [first.get("pending_launches"), first.get("pending_nodes")]
    return AutoscalerReport(
        manages_nodes=has_node_types or any(n.instance_id for n in status.cluster_resource_state.node_states),
        is_launching=any(launches),
        refusals=[request.details for request in second.infeasible_gang_resource_requests],
    )


@contextmanager
def plain_tune() -> Iterator[None]:
    """Keep Tune from giving its actors a runtime_env, and from gathering usage statistics.

    The first needs an agent and doubles a worker's start, to pass on variables such as AWS's keys. The second
    imports every tracker that is installed.
    """
    import ray
    from ray.air._internal import usage
    from ray.tune.execution.class_cache import _ActorClassCache

    with (
        replaced(_ActorClassCache, "get", staticmethod(cache(ray.remote))),
        replaced(usage, "tag_callbacks", do_nothing),
    ):
        yield


def actor_of(tune_trial: Any) -> Any:
    """Return the handle of a running Tune trial's actor."""
    return tune_trial.temporary_state.ray_actor


def kill_actor(tune_trial: Any) -> None:
    """End a Tune trial's actor at once. A polite stop would wait behind its running step."""
    import ray

    ray.kill(actor_of(tune_trial))


def store_value(key: bytes, value: bytes | None) -> None:
    """Keep a value in the cluster's key-value store, or remove it for None."""
    from ray.experimental import internal_kv

    if value is None:
        internal_kv._internal_kv_del(key)
    else:
        internal_kv._internal_kv_put(key, value)


def stored_values(prefix: bytes) -> dict[bytes, bytes]:
    from ray.experimental import internal_kv

    found = {key: internal_kv._internal_kv_get(key) for key in internal_kv._internal_kv_list(prefix)}
    return {key: value for key, value in found.items() if value}
