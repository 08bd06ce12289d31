"""Error rates and power of the statistics, by a seeded simulation through the real planner and stopping rule.

python benchmarks/verdicts.py [--sweeps N]
"""

import argparse
import heapq
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from orchestrator.model.columns import Row
from orchestrator.model.needs import Resources
from orchestrator.model.plan import Objective, Plan, RepeatPolicy
from orchestrator.model.status import Status
from orchestrator.model.trial import Block, Trial
from orchestrator.results.state import RunState
from orchestrator.steer.planner import Planner
from orchestrator.store.results import result_rows

GPUS, GPU_SPREAD = 8, 0.03
DRIFT = 0.03  # each GPU's speed swings by this much ...
DRIFT_PERIOD = 400  # ... over this many of its trials


@dataclass
class Outcome:
    variants: list[Row]  # with "truth", the true speedup
    trials: int
    means_covered: float


def simulate(
    speedups: Sequence[float], noise: float, seed: int, policy: RepeatPolicy, per_baseline: int = 1
) -> Outcome:
    rng = random.Random(seed)
    baselines = {f"v{index}": f"b{index // per_baseline}" for index in range(len(speedups))}
    times = dict.fromkeys(baselines.values(), 1.0) | {f"v{i}": 1 / gain for i, gain in enumerate(speedups)}
    baselines |= {base: base for base in baselines.values()}
    configs = {key: {"name": key} for key in times}
    state = RunState(Plan("", "", ["name"], configs, baselines, Objective("ms", maximize=False), policy))
    planner = Planner(state, dict.fromkeys(configs, Resources()), rng)

    offsets = [rng.gauss(0, GPU_SPREAD) for _ in range(GPUS)]
    phases = [rng.uniform(0, math.tau) for _ in range(GPUS)]
    running: list[tuple[float, int, Block, list[Trial]]] = []
    idle, now, conditions = list(range(GPUS)), 0.0, []
    while True:
        while idle and (block := planner.next_block(lambda _: GPUS, lambda _: True)):
            gpu, clock, trials = idle.pop(), now, []
            for spec in block.specs:
                condition = offsets[gpu] + DRIFT * math.sin(phases[gpu] + math.tau * clock / DRIFT_PERIOD)
                conditions.append(math.exp(condition))
                ms = times[spec.key] * math.exp(condition + rng.gauss(0, noise))
                name = f"{spec.key}-{spec.repeat}"
                trials.append(Trial(name, spec.key, {}, spec.repeat, block.id, Status.OK, metrics={"ms": ms}))
                clock += rng.uniform(0.8, 1.2)
            heapq.heappush(running, (clock, gpu, block, trials))
        if not running:
            break
        now, gpu, block, trials = heapq.heappop(running)
        for trial in trials:
            state.add(trial)
        planner.release(block)
        idle.append(gpu)

    rows = result_rows(state)
    # A config's true mean is its mean over the sweep's GPUs and hours.
    level = fmean(conditions) * math.exp(noise**2 / 2)
    covered = fmean(row["ms__low"] <= times[row["name"]] * level <= row["ms__high"] for row in rows)
    variants = [row | {"truth": 1 / times[row["name"]]} for row in rows if row["name"].startswith("v")]
    return Outcome(variants, len(state.history.trials), covered)


def coverage(outcomes: Sequence[Outcome]) -> float:
    rows = (row for outcome in outcomes for row in outcome.variants)
    return fmean(row["speedup__low"] <= row["truth"] <= row["speedup__high"] for row in rows)


def has_false_verdict(outcome: Outcome) -> bool:
    return any(row["verdict"] in ("faster", "slower") for row in outcome.variants)


def found(outcomes: Sequence[Outcome]) -> dict[float, float]:
    """The share of `faster` verdicts, by true speedup."""
    rows = [row for outcome in outcomes for row in outcome.variants]
    totals = Counter(round(row["truth"], 3) for row in rows)
    hits = Counter(round(row["truth"], 3) for row in rows if row["verdict"] == "faster")
    return {truth: hits[truth] / total for truth, total in totals.items()}


def error_rates(sweeps: int) -> None:
    print("noise  variants a baseline  speedups covered  means covered  sweeps with a false verdict")
    for noise, per_baseline in ((0.01, 1), (0.03, 1), (0.05, 1), (0.01, 5), (0.05, 5)):
        first = round(noise * 1e8) + per_baseline * 10**5
        runs = [simulate([1.0] * 100, noise, first + n, RepeatPolicy(), per_baseline) for n in range(sweeps)]
        means, false = fmean(run.means_covered for run in runs), fmean(map(has_false_verdict, runs))
        print(
            f"{noise:5.0%}  {per_baseline:19}  {coverage(runs):16.1%}  {means:13.1%}  {false:27.1%}",
            flush=True,
        )
    print("Targets: at least 93% covered; at most 5% of sweeps with a false verdict.\n")


def power(sweeps: int) -> None:
    speedups = [1.2] * 80 + [1.05] * 20

    def attempt(name: str, policy: RepeatPolicy) -> tuple[dict[float, float], float]:
        runs = [simulate(speedups, 0.01, seed, policy) for seed in range(sweeps)]
        shares, trials = found(runs), fmean(run.trials for run in runs)
        print(
            f"{name:12} {shares[1.2]:7.2%} of the 20% and {shares[1.05]:7.2%} of the 5% differences,", end=" "
        )
        print(f"{trials:5.0f} trials, {coverage(runs):.1%} covered", flush=True)
        return shares, trials

    adaptive, spent = attempt("adaptive", RepeatPolicy())
    for repeats in range(6, 21):
        shares, trials = attempt(f"{repeats} repeats", RepeatPolicy(repeats=repeats, sequential=False))
        if min(shares.values()) >= 0.95:
            print(f"  adaptive repeats need {spent / trials:.0%} of that (target 60%)")
        if all(shares[truth] >= adaptive[truth] for truth in adaptive):
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=400, help="for each row")
    sweeps = parser.parse_args().sweeps
    error_rates(sweeps)
    power(max(1, sweeps // 4))


if __name__ == "__main__":
    main()
