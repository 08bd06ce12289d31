"""Kills drivers, heads, workers, slot actors, launchers and trials at random, then counts every repeat.

python -m benchmarks.chaos [--kills N] [--seed N]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.local_cluster import LocalCluster
from orchestrator import load

REPEATS = 3
VICTIMS = {"trial": 30, "launcher": 20, "actor": 25, "worker": 10, "driver": 12, "head": 3}
SWEEP = """
import os, time
from pathlib import Path
from orchestrator import Sweep, grid

def work(index: int, mode: str):
    here = Path(__file__).parent
    if not (here / "calm").exists():
        (here / "running" / str(os.getpid())).touch()
        time.sleep(1)
        (here / "running" / str(os.getpid())).unlink()
    return {{"ms": 1.0}}

sweep = Sweep(work, grid(index=range({size}), mode=["a", "b"]), baseline={{"mode": "a"}}, minimize="ms")
"""


class Chaos:
    def __init__(self, folder: Path, cluster: LocalCluster, size: int) -> None:
        self.folder, self.cluster = folder, cluster
        (folder / "running").mkdir()
        (folder / "chaotic.py").write_text(SWEEP.format(size=size))
        self.start_cluster()
        self.start_driver()

    def start_cluster(self) -> None:
        self.cluster.head(gpus=1, cpus=1)
        self.cluster.worker(gpus=2, cpus=1)

    def start_driver(self) -> None:
        command = [sys.executable, "-m", "orchestrator", "run", "chaotic.py", "--repeats", str(REPEATS)]
        with (self.folder / "driver.log").open("a") as log:
            env = os.environ | self.cluster.env
            self.driver = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)

    def running_trial(self) -> psutil.Process:
        while self.driver.poll() is None:
            for file in (self.folder / "running").iterdir():
                with suppress(psutil.Error, OSError):
                    process = psutil.Process(int(file.name))
                    if time.time() - file.stat().st_mtime < 0.8 and process.cwd() == str(self.folder):
                        return process
            time.sleep(0.05)
        raise RuntimeError(f"the driver ended by itself:\n{(self.folder / 'driver.log').read_text()[-3000:]}")

    def kill(self, victim: str, rng: random.Random) -> None:
        trial = self.running_trial()
        if victim == "trial":
            trial.kill()
        elif victim == "launcher":
            psutil.Process(trial.ppid()).kill()
        elif victim == "actor":
            family = [
                p for node in self.cluster.nodes for p in psutil.Process(node.pid).children(recursive=True)
            ]
            rng.choice([p for p in family if "".join(p.cmdline()).startswith("ray::SlotActor")]).kill()
        elif victim == "worker":
            self.cluster.kill(self.cluster.nodes[-1])
            self.cluster.worker(gpus=2, cpus=1)
        else:
            if victim == "head":
                for node in list(self.cluster.nodes):
                    self.cluster.kill(node)
                self.start_cluster()
            self.driver.kill()
            self.driver.wait()
            self.start_driver()


def run(victims: list[str], rng: random.Random, size: int) -> tuple[Counter[tuple[str, int]], int]:
    """How many configs ended with each status and count of repeats, and how many trials were voided."""
    with tempfile.TemporaryDirectory() as name, LocalCluster() as cluster:
        chaos = Chaos(folder := Path(name).resolve(), cluster, size)
        try:
            for victim in victims:
                time.sleep(rng.uniform(0, 2))
                while True:
                    with suppress(psutil.NoSuchProcess, IndexError):  # it was gone already: that is no kill
                        chaos.kill(victim, rng)
                        break
            (folder / "calm").touch()
            if chaos.driver.wait(timeout=600):
                raise RuntimeError((folder / "driver.log").read_text()[-3000:])
        finally:
            chaos.driver.kill()
        result = load(folder / "runs" / "chaotic")
    trials = result.trials.to_pylist()
    counted = Counter(trial["config__id"] for trial in trials if not trial["trial__excluded"])
    outcomes = Counter((row["status"], counted[row["config__id"]]) for row in result.rows())
    return outcomes, len(trials) - counted.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rng = random.Random(given.seed)
    victims = rng.choices(list(VICTIMS), list(VICTIMS.values()), k=given.kills)
    outcomes, voided = run(victims, rng, size=3 * given.kills)
    print(f"Killed: {dict(Counter(victims))}. {voided} trials were recorded as not counted.")
    for (status, repeats), configs in outcomes.items():
        print(f"{configs} configs: {status}, with {repeats} of {REPEATS} repeats")
    sys.exit(set(outcomes) != {("ok", REPEATS)})


if __name__ == "__main__":
    main()
