"""The trial process: runs one config once, reports, and exits."""

import ctypes
import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.measure import seeding, tails, team
from orchestrator.measure.children import Parent
from orchestrator.measure.peaks import measure_peaks
from orchestrator.measure.recorder import recorder
from orchestrator.model.columns import UNCHECKED_TIMINGS
from orchestrator.outputs.compare import compare
from orchestrator.trial import leader, loading, outcome, rank, shutdown, versions, warmth, wire
from orchestrator.trial.process_tree import DUMP_STACK


def main(fd: int, functions: dict[str, Callable[..., Any]] | None = None) -> NoReturn:
    """Serve one request. A forked trial inherits `functions`; a spawned one imports them."""
    pid = os.getpid()
    try:
        shutdown.disown()
        channel = socket.socket(fileno=fd)
        channel.set_inheritable(False)
        request = wire.receive(channel)
        if request and request.get("ranks"):
            leader.lead(channel, request, partial(main, functions=functions))
        if request:
            serve(channel, request, functions)
        finished = os.getpid() != pid or shutdown.finish()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0 if finished else shutdown.CUT_SHORT)


def serve(channel: socket.socket, request: dict[str, Any], functions: dict[str, Any] | None) -> None:
    pid = os.getpid()
    faulthandler.enable(2)
    faulthandler.register(DUMP_STACK, 2)
    if request["cores"]:
        os.sched_setaffinity(0, request["cores"])
    with suppress(OSError):  # when memory runs out, the kernel should take the trial and nothing else
        Path("/proc/self/oom_score_adj").write_text("1000")

    talking = threading.Lock()

    def ask(topic: str, value: Any) -> Any:
        if os.getpid() != pid:
            return None
        with talking:
            wire.send(channel, {"ask": topic, "value": value})
            return (wire.receive(channel) or {}).get("answer")

    recorder.supervisor = ask
    result = run(channel, request, functions)
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    if os.getpid() == pid:  # the task may have forked, and returned twice
        talking.acquire()
        wire.send(channel, {"result": result | {"versions": versions.imported()}})
        channel.recv(1)  # stay on the GPU until the supervisor has taken its last reading
        recorder.supervisor = None


def run(channel: socket.socket, request: dict[str, Any], functions: dict[str, Any] | None) -> dict[str, Any]:
    recorder.series.clear()
    recorder.work.clear()
    recorder.asked = request["asked"]
    shared_seed = request["seed"] if request["has_baseline"] else None
    trial = Parent(os.getpid(), request["device"], request["artifacts"], request["is_profiled"], shared_seed)
    trial.announce()
    recorder.join(trial)
    began, seconds = None, None
    try:
        function = function_for(request, functions)
        os.environ.update(request["variables"])  # the task's imports may have changed them
        seeding.seed(request["seed"])
        if "rank" in request and request["device"] == "cuda":
            seeding.when_imported("torch", use_own_gpu)
        wire.send(channel, {"started": True})
        began = time.perf_counter()
        for config in request["calls"]:
            value = function(**loading.arguments(function, config))
        seconds = time.perf_counter() - began
        gives_metrics = request["role"] != "prepare" and not request.get("rank")
        result = outcome.returned(value if gives_metrics else {})
        result["samples"] = recorder.samples()
        result["tails"] = tails.metrics() if gives_metrics else {}
        result["work"] = recorder.work
        result["caches"] = warmth.report(result.get("metrics", {}))
    except BaseException as error:
        seconds = began and time.perf_counter() - began
        traceback.print_exc()
        result = outcome.raised(error)
        with suppress(Exception):  # the loss curve up to a failure is worth keeping
            result["samples"] = recorder.samples()
    columns: dict[str, Any] = {
        "trial__task_s": seconds,
        "gpu__framework_peak_gb": framework_peak_gb(),
    }
    if recorder.outputs and recorder.timed_without_inputs:
        columns[UNCHECKED_TIMINGS] = ", ".join(dict.fromkeys(recorder.timed_without_inputs))
    if "rank" in request:
        columns["host__memory_peak_gb"] = rank.own_peak_gb()
    return result | {"columns": columns, "readout": recorder.readout, "warnings": list(recorder.warnings)}


def use_own_gpu() -> None:
    """Make "cuda" mean this rank's GPU, so that it opens no context on its node's first."""
    cuda = sys.modules["torch"].cuda
    if own := team.own_gpus(cuda.device_count()):
        cuda.set_device(own[0])


def function_for(request: dict[str, Any], functions: dict[str, Any] | None) -> Callable[..., Any]:
    """Return the function of a request's role. A task's own "check" of an output needs the task's modules."""
    if request["role"] == "compare":
        return compare
    if request["role"] == "peaks":
        return measure_peaks
    functions = functions or loading.load(request["setup"])
    return compare if request["role"] == "check" else functions[request["role"]]


def framework_peak_gb() -> float | None:
    """The most that torch's or Paddle's allocator had handed out, summed over the trial's GPUs."""
    torch, paddle = sys.modules.get("torch"), sys.modules.get("paddle")
    with suppress(Exception):  # after a device fault nothing can be read
        if torch and torch.cuda.is_initialized():
            api = torch.cuda
        elif paddle and paddle.get_device().startswith("gpu"):
            api = paddle.device.cuda
        else:
            return None
        return sum(api.max_memory_allocated(index) for index in range(api.device_count())) / 2**30
    return None
