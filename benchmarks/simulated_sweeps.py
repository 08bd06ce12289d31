"""Sweeps with known true speedups, run through the real planner and judge on simulated processes."""

import csv
import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

from orchestrator.model.needs import Resources
from orchestrator.model.plan import Plan, RepeatPolicy
from orchestrator.model.question import Objective, Question
from orchestrator.model.status import Status
from orchestrator.model.trial import Block, Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.steer.planner import Planner
from orchestrator.strategies import strategy_of

GPUS = 8
ZONE = math.log1p(0.02)  # half the default tolerance
BLOCK_SPREAD = 0.03  # what the trials of a block share: their GPU, and the moment


@dataclass(frozen=True)
class Scenario:
    workloads: int
    variants: int  # in each
    effects: str  # "mixed" or "none"
    noise: str  # a key of `NOISES`, or "h100", or "rounded"


@cache
def h100_noise() -> list[list[list[float]]]:
    """Return real log times less each variant's mean: by kind of work, then by block, then by variant."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with Path(__file__).with_name("h100-noise.csv").open(newline="") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: int(row["trial__repeat"])):
            times[row["kind"]][row["variant"]].append(math.log(float(row["ms"])))
    kinds = []
    for variants in times.values():
        residuals = [[value - fmean(series) for value in series] for series in variants.values()]
        kinds.append([list(block) for block in zip(*residuals, strict=True)])
    return kinds


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def mixed_effect(rng: random.Random) -> float:
    """Return a true log difference: 40% are none, 15% under 2%, 20% up to 8%, and 25% up to 50%."""
    sizes = [0.0, rng.uniform(0, ZONE), rng.uniform(ZONE, 0.08), log_uniform(rng, 0.08, 0.5)]
    return rng.choices(sizes, weights=[40, 15, 20, 25])[0] * rng.choice([-1, 1])


def student_3(rng: random.Random) -> float:
    return rng.gauss(0, 1) / math.sqrt(rng.gammavariate(1.5, 2))


def wandering(rng: random.Random, spread: float) -> Callable[[], float]:
    """Return a source of noise in which each value keeps half of the one before."""
    last = rng.gauss(0, 1)

    def step() -> float:
        nonlocal last
        last = 0.5 * last + math.sqrt(0.75) * rng.gauss(0, 1)
        return spread * last

    return step


def normal(rng: random.Random, spread: float) -> Callable[[], float]:
    return lambda: rng.gauss(0, spread)


# Each takes the spread that a config would have in an ordinary workload, and returns that config's noise.
NOISES: dict[str, Callable[[random.Random, float], Callable[[], float]]] = {
    "normal": normal,
    "rounded": normal,  # and printed as 10 to 100 whole milliseconds
    "wild": lambda rng, _: normal(rng, log_uniform(rng, 0.001, 0.04)),
    "rogue": lambda rng, _: normal(rng, 0.05 if rng.random() < 0.05 else 0.01),
    "t3": lambda rng, spread: lambda: spread * student_3(rng),
    "outliers": lambda rng, spread: (
        lambda: rng.gauss(0, spread) + (rng.random() < 0.05) * rng.uniform(0.1, 0.3)
    ),
    "bimodal": lambda rng, _: lambda: rng.gauss(0, 0.002) + 0.05 * (rng.random() < 0.3),
    "owndrift": wandering,
}


class World:
    """A scenario's configs, their true log times, and the noise of their processes."""

    def __init__(self, scenario: Scenario, rng: random.Random) -> None:
        self.truth: dict[str, float] = {}
        self.baselines: dict[str, str] = {}
        self._scenario, self._rng = scenario, rng
        self._noise: dict[str, Callable[[], float]] = {}
        self._level: dict[str, float] = {}
        self._real: dict[str, list[list[float]]] = {}
        for workload in range(scenario.workloads):
            baseline, spread = f"w{workload}", log_uniform(rng, 0.001, 0.04)
            self._level[baseline] = log_uniform(rng, 10, 100)
            self._real[baseline] = rng.choice(h100_noise())
            for key in [baseline, *(f"{baseline}v{number}" for number in range(scenario.variants))]:
                has_effect = scenario.effects == "mixed" and key != baseline
                self.truth[key] = mixed_effect(rng) if has_effect else 0.0
                self.baselines[key] = baseline
                if scenario.noise != "h100":
                    self._noise[key] = NOISES[scenario.noise](rng, spread * math.exp(rng.gauss(0, 0.3)))

    def times(self, keys: list[str]) -> list[float]:
        """Return the times of one block's trials, which are all of one workload."""
        rng, baseline, kind = self._rng, self.baselines[keys[0]], self._scenario.noise
        if (
            kind == "h100"
        ):  # a whole real block with its labels shuffled, and jitter so that there are no ties
            blocks = self._real[baseline]
            jitter = 0.05 * math.hypot(*blocks[0], *blocks[1], *blocks[2]) / 3
            noise = [value + rng.gauss(0, jitter) for value in rng.sample(rng.choice(blocks), len(keys))]
        else:
            noise = [self._noise[key]() for key in keys]
        shared = 0 if kind == "rounded" else rng.gauss(0, BLOCK_SPREAD)
        logs = [self.truth[key] + own + shared for key, own in zip(keys, noise, strict=True)]
        times = [self._level[baseline] * math.exp(value) for value in logs]
        return [float(round(ms)) for ms in times] if kind == "rounded" else times


def plan_of(keys: list[str], baselines: Mapping[str, str], policy: RepeatPolicy) -> Plan:
    configs = {key: {"name": key} for key in keys}
    return Plan(
        "simulated", "", ["name"], configs, dict(baselines), Question(Objective("ms", maximize=False)), policy
    )


def planner_of(
    state: RunState, rng: random.Random | None = None, demands: Mapping[str, Resources] | None = None
) -> Planner:
    """Return a planner for a grid or a race. By default all configs need the same."""
    strategy = strategy_of(Options(best=state.plan.policy.race))
    strategy.start(state)
    return Planner(state, demands or dict.fromkeys(state.plan.configs, Resources()), strategy, rng)


def run(
    plan: Plan,
    times: Callable[[list[str]], list[float]],
    rng: random.Random,
    gpus: int = GPUS,
    failing: float = 0.0,
) -> RunState:
    """Run a plan to its end. `times` gives a block's results, and a share of trials is `failing`."""
    state = RunState(plan)
    planner = planner_of(state, rng)
    running: list[tuple[float, str, Block]] = []
    now = 0.0
    while True:
        while len(running) < gpus and (block := planner.next_block(lambda _: gpus, lambda _: True)):
            heapq.heappush(running, (now + len(block.specs) * rng.uniform(0.8, 1.2), block.id, block))
        if not running:
            return state
        now, _, block = heapq.heappop(running)
        for spec, ms in zip(block.specs, times([spec.key for spec in block.specs]), strict=True):
            name, config = f"{spec.key}-{spec.repeat}", plan.configs[spec.key]
            status = Status.ERROR if failing and rng.random() < failing else Status.OK
            state.add(Trial(name, spec.key, config, spec.repeat, block.id, status, metrics={"ms": ms}))
        planner.release(block)
