"""How much one driver can carry: many trials, many GPUs, and a grid that is too large.

    python -m benchmarks.scale [trials] [gpus] [limit]

The times are the driver's CPU time for each trial: from the first result to the last, and again with the
start, the tables and the report. Trials that do nothing are cheaper, since up to 200 share one Tune trial.
Tune's cost grows with the number of slots, so any figure for more GPUs is an extrapolation.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.local_cluster import LocalCluster
from orchestrator import Sweep, grid, load
from orchestrator.driver.run_writer import RunWriter

SLEEP_S = 5
MEMORY_PER_SLOT = 220 * 2**20


def idle(index: int, seconds: float = 0, other: int = 0) -> dict[str, float]:
    time.sleep(seconds)
    return {"value": index}


def drive(out: str, count: int, seconds: float) -> None:
    """In a process of its own, so that its CPU time and memory are the driver's alone."""
    clock, add = [], RunWriter.add

    def clocked(*arguments: Any) -> None:
        clock.append(time.process_time())
        add(*arguments)

    with patch.object(RunWriter, "add", clocked):
        Sweep(idle, grid(index=range(count), seconds=seconds)).run(out, repeats=1)
    used = {
        "running_ms": 1e3 * (clock[-1] - clock[0]) / (count - 1),
        "all_ms": 1e3 * time.process_time() / count,
        "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }
    print(json.dumps(used))


def driver(cluster: LocalCluster, out: Path, count: int, seconds: float = 0) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.scale", "--drive", str(out), str(count), str(seconds)]
    done = subprocess.run(command, env=os.environ | cluster.env, stdout=subprocess.PIPE, check=True)
    assert load(out).results["status"].to_pylist() == ["ok"] * count
    return dict(json.loads(done.stdout.splitlines()[-1]))


def describe(used: dict[str, float]) -> str:
    return (
        "{running_ms:.1f} ms of driver CPU a trial from the first result to the last,"
        " {all_ms:.1f} ms with start-up, tables and report; {peak_gib:.2f} GiB"
    ).format(**used)


def many_trials(folder: Path) -> None:
    with LocalCluster() as cluster:
        cluster.head(gpus=2, cpus=2)
        costs = []
        for count in (1_000, 10_000):
            used = driver(cluster, folder / str(count), count)
            costs.append(used["running_ms"])
            print(f"{count:6,} no-op trials: {describe(used)}")
    print(f"Ratio {costs[1] / costs[0]:.2f}. Targets: 30 ms, 1.3, 1 GiB.")


def many_gpus(folder: Path, trials_each: int) -> None:
    gpus = min(64, psutil.virtual_memory().available // MEMORY_PER_SLOT)
    with LocalCluster() as cluster:
        cluster.head(gpus=gpus, cpus=2)
        used = driver(cluster, folder / "gpus", gpus * trials_each, SLEEP_S)
    spans = defaultdict(list)
    for trial in load(folder / "gpus").trials.to_pylist():
        end = trial["trial__ended"].timestamp()
        spans[trial["gpu__ids"]].append((end - trial["trial__task_s"], end))
    # From when the last slot has begun until the first has run out of work.
    begin, end = max(min(s)[0] for s in spans.values()), min(max(s)[1] for s in spans.values())
    busy = sum(max(0, min(b, end) - max(a, begin)) for slot in spans.values() for a, b in slot)
    print(f"{len(spans)} of {gpus} logical GPUs, {SLEEP_S} s trials, over {end - begin:.0f} s:", end=" ")
    print(f"{busy / gpus / (end - begin):.1%} inside the task (target 95%)")
    print(describe(used))


def too_large(folder: Path) -> None:
    code = "from benchmarks.scale import *; Sweep(idle, grid(index=range(1001), other=range(1000))).main()"
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code, "--out", folder / "none"], capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    print(f"Exit {done.returncode} after {seconds:.2f} s (target 2 s): {done.stderr.strip()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["trials", "gpus", "limit"])
    parser.add_argument("--trials-each", type=int, default=40, help="sleeping trials for each GPU")
    parser.add_argument("--drive", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.drive:
        drive(given.drive[0], int(given.drive[1]), float(given.drive[2]))
        return
    with tempfile.TemporaryDirectory() as folder:
        if "limit" in given.parts:
            too_large(Path(folder))
        if "trials" in given.parts:
            many_trials(Path(folder))
        if "gpus" in given.parts:
            many_gpus(Path(folder), given.trials_each)


if __name__ == "__main__":
    main()
