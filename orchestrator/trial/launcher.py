"""The launcher: imports the task once, computes nothing, and forks a process for each trial."""

import gc
import os
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from orchestrator.trial import fork_safety, loading, outcome, process, process_tree, shutdown, versions, wire


def command(python: str, engine: str, module: str, *arguments: object) -> list[str]:
    """Calls `main` of one of these modules, in an interpreter that may not have raysweep installed."""
    code = f"import sys; sys.path[0] = {engine!r}; from orchestrator.trial.{module} import main"
    code += f"; main(*{arguments!r})"
    return [python, "-u", "-c", code]


def main(fd: int, lifeline: int, scratch: str) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray starts its processes with SIGINT blocked
    process_tree.guard(fd, lifeline, scratch)
    process_tree.adopt_orphans()
    engine = sys.path[0]
    channel = socket.socket(fileno=fd)
    channel.set_inheritable(False)

    functions = None
    if (hello := wire.receive(channel)) and hello["setup"]:
        try:
            with fork_safety.watching_exit_handlers(hello["setup"]["path"][0]):
                functions = loading.load(hello["setup"])
        except BaseException as error:
            traceback.print_exc()
            wire.send(channel, outcome.raised(error))
            os._exit(1)
        versions.installed()
        shutdown.before_forking()
        gc.freeze()  # or each trial's first collection would copy every page of the imports
    wire.send(channel, {"launcher": os.getpid(), "hazard": functions and fork_safety.hazard()})
    serve(channel, functions, engine)


def serve(channel: socket.socket, functions: dict[str, Callable[..., Any]] | None, engine: str) -> NoReturn:
    """Fork a process for each request, and wait for it. A branch is a copy that serves another channel."""
    while request := wire.receive(channel):
        if request.get("branch"):
            process_tree.has_children()  # which reaps the branches that have ended
            with socket.socket(fileno=request["fds"][0]) as own:
                if not (pid := quiet_fork()):
                    channel.close()
                    own.set_inheritable(False)
                    process_tree.die_with_parent()
                    process_tree.adopt_orphans()
                    serve(own, functions, engine)
            wire.send(channel, {"pid": pid})
            continue
        kills_before = process_tree.oom_kills()
        pid = fork(channel, request["fds"], functions, engine)
        wire.send(channel, {"pid": pid})
        _, status, usage = os.wait4(pid, 0)
        process_tree.let_cleaners_finish()
        process_tree.kill_descendants(pid)
        wire.send(channel, process_tree.how_it_ended(status, usage, kills_before))
    os._exit(0)


def quiet_fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of any thread; fork_safety looked for harmful ones
        return os.fork()


def fork(
    channel: socket.socket, fds: list[int], functions: dict[str, Callable[..., Any]] | None, engine: str
) -> int:
    log, trial_channel = fds
    if pid := quiet_fork():
        with suppress(OSError):  # the child does it too, and a signal for its group may come before that
            os.setpgid(pid, pid)
        os.close(log)
        os.close(trial_channel)
        return pid
    channel.close()
    os.setpgid(0, 0)
    process_tree.die_with_parent()
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    if functions:
        process.main(trial_channel, functions)
    os.set_inheritable(trial_channel, True)
    return os.execv(sys.executable, command(sys.executable, engine, "process", trial_channel))
