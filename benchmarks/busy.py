"""How busy awkward sweeps keep four logical GPUs, how soon a newcomer starts, and what samples cost.

    python -m benchmarks.busy [sizes] [variants] [newcomer] [samples]

Trials sleep for 5 s, and each config has 3 repeats. Busy is the share of GPU time inside the task, from the
first trial's start to the last one's end.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.local_cluster import LocalCluster
from orchestrator import Sweep, grid, load, task

GPUS, TRIAL_S, TARGET = 4, 5, 0.85
SAMPLES, SAMPLED_TRIALS = 10_000_000, 100


@task(gpus=lambda config: config["gpus"])
def sleeper(index: int, gpus: int = 1) -> dict[str, float]:
    time.sleep(TRIAL_S)
    return {"ms": 1.0 + index}


def sampler(index: int) -> dict[str, Any]:
    return {"loss": [random.random() for _ in range(SAMPLES // SAMPLED_TRIALS)]}


SWEEPS = {
    "sizes": (Sweep(sleeper, grid(gpus=[1, 2, 4], index=range(4)), baseline={"gpus": 1}, minimize="ms"), 3),
    "variants": (Sweep(sleeper, grid(index=range(12)), baseline={"index": 0}, minimize="ms"), 3),
    "large": (Sweep(sleeper, grid(index=range(100))), 1),
    "small": (Sweep(sleeper, grid(index=range(2))), 1),
    "samples": (Sweep(sampler, grid(index=range(SAMPLED_TRIALS))), 1),
}


def start(name: str, folder: Path, cluster: LocalCluster) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "benchmarks.busy", "--drive", name, str(folder / name)]
    return subprocess.Popen(
        command, env=os.environ | cluster.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )


def drive(name: str, out: str) -> None:
    sweep, repeats = SWEEPS[name]
    sweep.run(out, repeats=repeats)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def span(trials: list[dict[str, Any]]) -> tuple[float, float]:
    began, ended = min(t["trial__started"] for t in trials), max(t["trial__ended"] for t in trials)
    return began.timestamp(), ended.timestamp()


def busy(name: str, folder: Path, cluster: LocalCluster) -> None:
    start(name, folder, cluster).communicate()
    trials = load(folder / name).trials.to_pylist()
    began, ended = span(trials)
    share = sum(trial["gpus"] * trial["trial__task_s"] for trial in trials) / GPUS / (ended - began)
    print(f"{name}: {len(trials)} trials in {ended - began:.1f} s, {share:.1%} busy (target {TARGET:.0%})")


def newcomer(name: str, folder: Path, cluster: LocalCluster) -> None:
    """The peer is the same small sweep on the idle cluster."""

    def seconds_to_first_trial(out: Path) -> float:
        asked = time.time()
        start("small", out, cluster).communicate()
        return span(load(out / "small").trials.to_pylist())[0] - asked

    alone = seconds_to_first_trial(folder / "alone")
    with start("large", folder, cluster) as large:
        while not (folder / "large" / "journal.jsonl").exists():
            time.sleep(0.2)
        joining = seconds_to_first_trial(folder)
        large.communicate()
    print(f"{name}: first trial after {joining:.1f} s on the busy cluster, and {alone:.1f} s on the idle one")
    print(f"  the large sweep: {load(folder / 'large').trials.num_rows} trials for 100 configs")


def samples(name: str, folder: Path, cluster: LocalCluster) -> None:
    peak_gib = float(start(name, folder, cluster).communicate()[0].split()[-1])
    print(f"{name}: {SAMPLES:,} in a driver of {peak_gib:.2f} GiB, with tables and report (target 1 GiB)")


PARTS: dict[str, Callable[[str, Path, LocalCluster], None]] = {
    "sizes": busy,
    "variants": busy,
    "newcomer": newcomer,
    "samples": samples,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--drive", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.drive:
        drive(*given.drive)
        return
    with tempfile.TemporaryDirectory() as folder, LocalCluster() as cluster:
        cluster.head(gpus=GPUS, cpus=2)
        for name in given.parts:
            PARTS[name](name, Path(folder), cluster)


if __name__ == "__main__":
    main()
