"""The step time that the Paddle study reports, beside that of a bare loop.

    python benchmarks/cinn_step_time.py [--by-step] [--rounds N] [--steps N] [MODE ...]

Whole runs take turns: a sweep of one trial, then the bare loop with no Ray alive. That needs a quiet machine.
With --by-step the two processes take turns after every step, which cancels a busy machine's noise, and with
it whatever Ray's own processes cost.

Target, for ernie-3.0-nano-zh at 1×128: within 3% in each mode. The exit status is 1 if it is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
from scipy import stats

from orchestrator import Sweep, grid, measure, task
from tasks.cinn import environment, train
from tasks.cinn.config import WARMUP_STEPS, flags

HERE = Path(__file__).resolve().parent
BARE_LOOP = str(HERE / "cinn_bare_loop.py")
FLAGS = flags({"prim_all": True, "precision": "fp32"})
TARGET = 0.03


def step_times(lines: Iterable[str]) -> Iterator[float]:
    return (float(line.split()[1]) for line in lines if line.startswith("ms "))


@task(python=environment.python(), env=FLAGS | {"PYTHONPATH": HERE.parent}, preload="tasks.cinn.trial")
def in_turns(mode: Literal["eager", "static", "cinn"], steps: int) -> dict[str, Any]:
    """The study's trial. Where it records a loss, between two timed steps, the bare loop takes a step."""
    command = [sys.executable, BARE_LOOP, mode, str(steps)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bare:
        arriving, times = step_times(bare.stdout or ()), []

        def give_way(*_: object) -> None:
            print(file=bare.stdin, flush=True)
            times.append(next(arriving))

        with patch.object(measure, "record", give_way):
            return train(mode=mode, steps=steps) | {"bare_ms": mean(times[WARMUP_STEPS:])}


def one_trial(function: Callable[..., Any], mode: str, steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(function, grid(mode=[mode], steps=[steps]))
        trial = sweep.run(out=folder, repeats=1, address="local").trials.to_pylist()[-1]
    if trial["status"] != "ok":
        sys.exit(f"{mode} is {trial['status']}: {trial['error']}")
    return trial


def bare_ms(like: dict[str, Any]) -> float:
    """The bare loop, with the threads, cores and GPU that the trial `like` had."""
    env = {"OMP_NUM_THREADS": like["cpu__threads"], "CUDA_VISIBLE_DEVICES": like["gpu__ids"] or ""}
    pinned = ["taskset", "--cpu-list", like["cpu__cores"]] if like["cpu__cores"] else []
    command = [*pinned, os.path.expanduser(environment.python()), BARE_LOOP, like["mode"], str(like["steps"])]
    # A session of its own, as a trial has: Linux shares a busy core between sessions first.
    done = subprocess.run(
        command,
        env=os.environ | FLAGS | env,
        input="",
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if done.returncode:
        sys.exit(f"the bare loop failed:\n{done.stderr}")
    return mean([*step_times(done.stdout.splitlines())][WARMUP_STEPS:])


def rounds_of(mode: str, steps: int, by_step: bool) -> Iterator[dict[str, Any]]:
    while True:
        if by_step:
            yield one_trial(in_turns, mode, steps)
        else:  # each side goes first in every other round
            trial = one_trial(train, mode, steps)
            yield trial | {"bare_ms": bare_ms(trial)}
            yield {"bare_ms": bare_ms(trial)} | one_trial(train, mode, steps)


def compare(mode: str, rounds: int, steps: int, by_step: bool) -> bool:
    ours, bare = [], []
    for number, trial in zip(range(1, rounds + 1), rounds_of(mode, steps, by_step), strict=False):
        ours.append(trial["mean_ms"])
        bare.append(trial["bare_ms"])
        print(f"{mode}, round {number}: raysweep {ours[-1]:.2f} ms, bare {bare[-1]:.2f} ms", flush=True)
    logs = np.log(ours) - np.log(bare)
    difference = np.expm1(logs.mean())
    low, high = np.expm1(stats.ttest_1samp(logs, 0).confidence_interval())
    print(
        f"{mode} on {trial['gpu__name'] or trial['cpu__name']}: raysweep {stats.gmean(ours):.2f} ms,",
        f"bare {stats.gmean(bare):.2f} ms: {difference:+.1%} (95% interval {low:+.1%} to {high:+.1%};",
        f"target: within {TARGET:.0%})",
    )
    return bool(abs(difference) <= TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modes", nargs="*", default=["eager", "static"], metavar="MODE")
    parser.add_argument("--by-step", action="store_true")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=60)
    given = parser.parse_args()
    if given.rounds < 2:
        parser.error("an interval needs at least 2 rounds")
    met = [compare(mode, given.rounds, given.steps, given.by_step) for mode in given.modes]
    sys.exit(0 if all(met) else 1)
