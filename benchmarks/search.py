"""How many configs `--search` tries until one has 95% of the best speed, through the real strategy.

    python -m benchmarks.search FOLDER [--seeds 11] [--in-flight 1 8 14] [--only spaces shapes flat cost]

FOLDER has a NAME.csv.gz for each space, with a row for each valid config: its knobs, then `status` and
`mean_ms`. The times get the noise of h100-noise.csv.
"""

import argparse
import csv
import gzip
import math
import random
import time
from collections import deque
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.simulated_sweeps import h100_noise
from orchestrator import Sweep, zipped
from orchestrator.driver.job import first_plan, secrets_of
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.strategies import strategy_of
from orchestrator.subjects.build import subject_of
from orchestrator.subjects.command.subject import Command

SPACES = ["pnpoly_rtx3090", "dedispersion_mi250x", "convolution_mi250x", "gemm_rtx3090", "convolution_a100"]
SHAPES, FLAT = "matmul_h200", "dedispersion_a100"
MOST, GOOD = 300, 0.95


class Searched(NamedTuple):
    tried: int  # configs
    needed: dict[str | None, float]  # by shape: its own until a good one. Infinite if none was
    share: float  # of the best speed, in the worst shape


class Measured:
    """A space in which every config's time is known."""

    def __init__(self, folder: Path, name: str) -> None:
        with gzip.open(folder / f"{name}.csv.gz", "rt") as file:
            rows = list(csv.DictReader(file))
        self.axes = list(rows[0])[: list(rows[0]).index("status")]
        columns = {a: [row[a] if a == "shape" else int(row[a]) for row in rows] for a in self.axes}
        times = [float(row["mean_ms"] or "inf") for row in rows]
        self.ms = dict(zip(zip(*columns.values(), strict=True), times, strict=True))
        self.best: dict[str | None, float] = {}  # by shape
        for row, ms in zip(rows, times, strict=True):
            self.best[row.get("shape")] = min(ms, self.best.get(row.get("shape"), math.inf))
        command = Command(" ".join(["echo", *(f"{{{a}}}" for a in self.axes)]), metrics={"ms": r"(\d+)"})
        each = ["shape"] if "shape" in self.axes else None
        self.sweep = Sweep(command, zipped(**columns), minimize="ms", each=each)
        self.suggestions_s: list[float] = []  # CPU time

    def search(self, seed: int, in_flight: int, to_the_end: bool = False) -> Searched:
        """Search until every shape has had a good config, or `to_the_end`."""
        options = Options.checked(search=MOST, seed=seed, repeats=1)
        strategy, sweep = strategy_of(options), self.sweep
        plan = first_plan(sweep, subject_of(sweep, options), strategy, "", secrets_of(sweep, options))
        state, rng = RunState(plan), random.Random(seed)
        strategy.start(state)
        noise = [value for kind in h100_noise() for block in kind for value in block]
        waiting, shares, count = deque(plan.configs), dict.fromkeys(self.best, 0.0), 0
        own = dict.fromkeys(self.best, 0)
        while to_the_end or min(shares.values()) < GOOD:
            while len(waiting) < in_flight and strategy.configs_left():
                began = time.process_time()
                if grown := strategy.grown(lambda _: True):
                    self.suggestions_s.append(time.process_time() - began)
                    state.plan = grown
                    waiting.append(next(reversed(grown.configs)))
            if not waiting:
                break
            key, count = waiting.popleft(), count + 1
            config = state.plan.configs[key]
            ms, shape = self.ms[tuple(config[axis] for axis in self.axes)], config.get("shape")
            own[shape] += shares[shape] < GOOD
            shares[shape] = max(shares[shape], self.best[shape] / ms)
            metrics = {"ms": ms * math.exp(rng.choice(noise))} if ms < math.inf else {}
            state.add(
                Trial(key, key, config, 0, key, Status.OK if metrics else Status.ERROR, metrics=metrics)
            )
        needed = {shape: own[shape] if shares[shape] >= GOOD else math.inf for shape in own}
        return Searched(count, needed, min(shares.values()))


def spaces(folder: Path, seeds: range, flights: list[int]) -> None:
    measured = {name: Measured(folder, name) for name in SPACES}
    for in_flight in flights:
        counts = {
            name: [one.search(seed, in_flight).needed[None] for seed in seeds]
            for name, one in measured.items()
        }
        medians = {name: median(own) for name, own in counts.items()}
        arrived = sum(count <= MOST for own in counts.values() for count in own)
        print(f"{in_flight} in flight: medians {medians}")
        print(f"  geometric mean {geometric_mean(medians.values()):.0f} (target with 1 in flight: 50)")
        print(f"  {arrived} of {len(seeds) * len(SPACES)} within {MOST} (target: 95%)", flush=True)


def shapes(folder: Path, seeds: range, flights: list[int]) -> None:
    measured = Measured(folder, SHAPES)
    for in_flight in flights:
        needed = [measured.search(seed, in_flight).needed for seed in seeds]
        medians = {shape: median(own[shape] for own in needed) for shape in measured.best}
        print(f"four shapes, {in_flight} in flight: medians {medians}")
        print(f"  in all {sum(medians.values())} (target: 120)", flush=True)


def flat(folder: Path, seeds: range, flights: list[int]) -> None:
    measured = Measured(folder, FLAT)
    counts, _, shares = zip(
        *(measured.search(seed, flights[0], to_the_end=True) for seed in seeds), strict=True
    )
    print(f"flat: stops after {sorted(counts)}, with at least {min(shares):.1%} of the best speed")


def cost(folder: Path, seeds: range, flights: list[int]) -> None:
    for name in ("gemm_rtx3090", "convolution_a100"):  # the largest, and one whose failures need a model too
        measured = Measured(folder, name)
        measured.search(0, flights[0], to_the_end=True)
        ms = [1000 * seconds for seconds in measured.suggestions_s]
        print(f"{len(ms)} suggestions of {len(measured.ms):,} configs, in CPU time (target: 50 ms):")
        print(f"  median {median(ms):.0f} ms, slowest {max(ms):.0f} ms")


def main() -> None:
    parts = {part.__name__: part for part in (spaces, shapes, flat, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--in-flight", type=int, nargs="+", default=[1, 8, 14])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    for name in given.only:
        parts[name](given.folder, range(given.seeds), given.in_flight)


if __name__ == "__main__":
    main()
