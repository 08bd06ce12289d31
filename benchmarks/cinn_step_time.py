"""The step time that the Paddle study reports, beside that of a bare loop, in turns.

    python benchmarks/cinn_step_time.py [--rounds N] [--steps N] [MODE ...]

Target, for ernie-3.0-nano-zh at 1×128: within 3% in each mode. The exit status is 1 if it is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from orchestrator import Sweep, grid
from tasks.cinn import environment, train
from tasks.cinn.config import flags

BARE_LOOP = Path(__file__).with_name("cinn_bare_loop.py")
TARGET = 0.03


def study(mode: str, steps: int) -> dict[str, Any]:
    """One trial through the whole engine."""
    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(train, grid(mode=[mode], steps=[steps], log_every=[0]))
        trial = sweep.run(out=folder, repeats=1, address="local").trials.to_pylist()[-1]
    if trial["status"] != "ok":
        sys.exit(f"{mode} is {trial['status']}: {trial['error']}")
    return trial


def bare_ms(like: dict[str, Any]) -> float:
    """The bare loop, with the flags, threads, cores and GPU that the trial `like` had."""
    env = {"OMP_NUM_THREADS": like["cpu__threads"], "CUDA_VISIBLE_DEVICES": like["gpu__ids"] or ""}
    pinned = ["taskset", "--cpu-list", like["cpu__cores"]] if like["cpu__cores"] else []
    python = os.path.expanduser(environment.python())
    command = [*pinned, python, str(BARE_LOOP), like["mode"], str(like["steps"])]
    done = subprocess.run(command, env=os.environ | flags(like) | env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"the bare loop failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def compare(mode: str, rounds: int, steps: int) -> bool:
    trial = study(mode, 11)  # only to learn where trials run
    like, ours, bare = trial | {"steps": steps}, [], []
    for number in range(rounds):
        for side in ("ours", "bare") if number % 2 else ("bare", "ours"):
            if side == "ours":
                ours.append(study(mode, steps)["mean_ms"])
            else:
                bare.append(bare_ms(like))
        print(f"{mode}, round {number + 1}: raysweep {ours[-1]:.2f} ms, bare {bare[-1]:.2f} ms", flush=True)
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
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=60)
    given = parser.parse_args()
    if given.rounds < 2:
        parser.error("an interval needs at least 2 rounds")
    met = [compare(mode, given.rounds, given.steps) for mode in given.modes]
    sys.exit(0 if all(met) else 1)
