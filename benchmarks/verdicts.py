"""How often verdicts are reached and how often they are wrong, by seeded simulation through the real planner.

    python -m benchmarks.verdicts [rules | failures | race | compare | strays] [--sweeps N] [--seed N]
        [--only NAME,...]

Each sweep runs on 8 simulated GPUs, with seeds that the rule was not tuned on. A row of `rules` is 200 sweeps
of 100 comparisons, or for `quick` 2,000 of 3; `--strict` gets a quarter as many. The manual's five kinds of
sweep are `CORE`. `h100` noise is drawn from the 288 real processes in h100-noise.csv.

`failures` lets 1% of trials fail at random. `race` is 600 races, and `compare` 2,000 pairs of runs with
`h100` noise. In the 1,000 sweeps of each row of `strays`, a variant takes 400 ms in one process of four and
80 ms in the rest, against a steady 100 ms.
"""

import argparse
import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.simulated_sweeps import (
    BLOCK_SPREAD,
    ZONE,
    Scenario,
    World,
    h100_noise,
    log_uniform,
    plan_of,
    run,
)
from orchestrator.analysis.conclude import best
from orchestrator.analysis.run_data import RunData
from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.results.summary import config_results
from orchestrator.stats.between_runs import speedups
from orchestrator.stats.drift import find_drift
from orchestrator.stats.verdict import Verdict
from orchestrator.store import tables
from orchestrator.store.folder import Folder

CORE = {
    "quick": Scenario(1, 3, "mixed", "normal"),
    "grid": Scenario(25, 4, "mixed", "normal"),
    "pairs": Scenario(100, 1, "mixed", "normal"),
    "wild": Scenario(25, 4, "mixed", "wild"),
    "h100": Scenario(50, 2, "mixed", "h100"),
}
OTHERS = {
    "aa-h100": Scenario(50, 2, "none", "h100"),
    **{f"aa-{noise}": Scenario(25, 4, "none", noise) for noise in ("rogue", "wild", "rounded", "owndrift")},
    "aa-bimodal-pairs": Scenario(100, 1, "none", "bimodal"),
    **{noise: Scenario(25, 4, "mixed", noise) for noise in ("outliers", "t3")},
}
DEFAULT = RepeatPolicy()
STRICT = RepeatPolicy(rule=VerdictRule.STRICT, tolerance=VerdictRule.STRICT.default_tolerance)
THREE_REPEATS = {"repeats": 3, "sequential": False}
WITH_STRAYS = {
    "default": DEFAULT,
    "--fail-if-slower": replace(DEFAULT, guards_slower=True),
    "--strict": STRICT,
    "--best": replace(DEFAULT, race=True),
    **{f"--repeats {n}": replace(DEFAULT, repeats=n, sequential=False) for n in (6, 10, 20)},
}


@dataclass(frozen=True)
class Score:
    """All but the first are shares."""

    trials: float  # for each config
    with_verdict: float
    same: float
    wrong: float  # of the verdicts: a difference that is not there, or `same` for more than 2%
    covered: float  # by the speedup's interval
    sweeps_false_difference: float
    sweeps_materially_wrong: float  # a difference with the truth 2% the other way, or `same` for more than 4%
    sweeps_drift_noted: float

    def __str__(self) -> str:
        trials, *shares = vars(self).values()
        return f"{trials:7.2f}" + "".join(f"{share:10.2%}" for share in shares)


def score(scenario: Scenario, policy: RepeatPolicy, sweeps: int, seed: int) -> Score:
    totals: Counter[str] = Counter()
    for number in range(sweeps):
        rng = random.Random(f"{seed} {scenario} {number}")
        world = World(scenario, rng)
        state = run(plan_of(list(world.truth), world.baselines, policy), world.times, rng)
        found: Counter[str] = Counter()
        for result in config_results(state):
            if not result.speedup:
                continue
            gain, verdict = -world.truth[result.key], result.speedup.verdict
            claimed = {Verdict.FASTER: 1, Verdict.SLOWER: -1}.get(verdict, 0)
            is_same = verdict is Verdict.SAME
            found["comparisons"] += 1
            found["verdicts"] += verdict is not Verdict.UNCLEAR
            found["same"] += is_same
            found["false_difference"] += bool(claimed) and claimed * gain <= 0
            found["false_same"] += is_same and abs(gain) > ZONE
            found["material"] += claimed * gain < -ZONE or (is_same and abs(gain) > 2 * ZONE)
            found["covered"] += (
                (result.speedup.low or 0) <= math.exp(gain) <= (result.speedup.high or math.inf)
            )
        values = {key: {r: t.metrics["ms"] for r, t in state.counted(key).items()} for key in world.truth}
        drift = find_drift(state.plan, values)
        totals += found
        totals["trials"] += len(state.history.trials)
        totals["sweeps_false"] += found["false_difference"] > 0
        totals["sweeps_material"] += found["material"] > 0
        totals["sweeps_drift"] += drift.is_widespread or bool(drift.trends)
    return Score(
        trials=totals["trials"] / sweeps / (scenario.workloads * (scenario.variants + 1)),
        with_verdict=totals["verdicts"] / totals["comparisons"],
        same=totals["same"] / totals["comparisons"],
        wrong=(totals["false_difference"] + totals["false_same"]) / max(1, totals["verdicts"]),
        covered=totals["covered"] / totals["comparisons"],
        sweeps_false_difference=totals["sweeps_false"] / sweeps,
        sweeps_materially_wrong=totals["sweeps_material"] / sweeps,
        sweeps_drift_noted=totals["sweeps_drift"] / sweeps,
    )


def rules(sweeps: int, seed: int, only: list[str]) -> None:
    """Print the default rule beside `--strict`, which gets a quarter as many sweeps since they are long."""
    titles = ["verdicts", "same", "wrong", "covered", "sw.false", "sw.mater.", "sw.drift"]
    print(f"{'':26} trials" + "".join(f"{title:>10}" for title in titles))
    cases: dict[str, tuple[Scenario, dict[str, Any]]] = {
        name: (scenario, {}) for name, scenario in (CORE | OTHERS).items()
    }
    cases["grid-3-repeats"] = CORE["grid"], THREE_REPEATS
    core: dict[str, list[Score]] = {"default": [], "strict": []}
    for name, (scenario, changes) in cases.items():
        if only and name not in only:
            continue
        count = sweeps * (10 if scenario.workloads == 1 else 1)
        for rule, policy, share in (("default", DEFAULT, 1), ("strict", STRICT, 4)):
            found = score(scenario, replace(policy, **changes), max(1, count // share), seed)
            print(f"{name:17} {rule:8}{found}", flush=True)
            if name in CORE:
                core[rule].append(found)
    if len(core["default"]) == len(CORE):
        for rule, scores in core.items():
            means = [fmean(column) for column in zip(*(vars(one).values() for one in scores), strict=True)]
            print(f"{'core':17} {rule:8}{Score(*means)}")


def lost_to_failures(sweeps: int, seed: int, policy: RepeatPolicy) -> float:
    """Return the share of comparisons that end with no speedup, if 1% of trials fail at random."""
    lost = []
    for number in range(sweeps):
        rng = random.Random(f"{seed} failures {number}")
        world = World(CORE["grid"], rng)
        state = run(plan_of(list(world.truth), world.baselines, policy), world.times, rng, failing=0.01)
        lost += [not result.speedup for result in config_results(state) if result.key in state.plan.pairs]
    return fmean(lost)


def race_times(
    rng: random.Random,
    truth: dict[str, float],
    spread: dict[str, float],
    shared_spread: float,
    keys: list[str],
) -> list[float]:
    """Return a block's times. Only a race puts its configs in one block, where they share some noise."""
    shared = rng.gauss(0, shared_spread)
    return [math.exp(truth[key] + shared + rng.gauss(0, spread[key])) for key in keys]


def race(sweeps: int, seed: int, racing: bool, configs: int = 50) -> dict[str, float]:
    """Return how a sweep of configs within 10% of each other, with noise of 0.1% to 4%, finds the best."""
    totals: Counter[str] = Counter()
    for number in range(sweeps):
        rng = random.Random(f"{seed} race {number}")
        truth = {f"c{index}": rng.uniform(0, 0.1) for index in range(configs)}
        spread = {key: log_uniform(rng, 0.001, 0.04) for key in truth}

        times = partial(race_times, rng, truth, spread, BLOCK_SPREAD if racing else 0)
        state = run(
            plan_of(list(truth), {}, replace(DEFAULT, race=racing, screens=racing)), times, rng, gpus=1
        )
        run_data = RunData(Folder(Path()), state.plan, tables.build(state))
        assert state.plan.question.objective
        winner, *ties = best(run_data, state.plan.question.objective, None)
        low, high = winner.interval("ms") or (0, 0)
        true_mean = math.exp(truth[winner.key] + (spread[winner.key] ** 2 + racing * BLOCK_SPREAD**2) / 2)
        totals["within_2%"] += truth[winner.key] - min(truth.values()) <= ZONE
        totals["within_4%"] += truth[winner.key] - min(truth.values()) <= 2 * ZONE
        totals["tied"] += 1 + len(ties)
        totals["trials"] += len(state.history.trials)
        totals["covered"] += low <= true_mean <= high
    return {name: total / sweeps for name, total in totals.items()} | {
        "trials": totals["trials"] / sweeps / configs
    }


def compare(tries: int, seed: int, policy: RepeatPolicy) -> dict[str, float]:
    """Return `compare`'s errors on 20 configs of real H100 noise, five of each kind, with 3 repeats."""
    rng = random.Random(f"{seed} compare")
    processes = [[value for block in kind for value in block] for kind in h100_noise()]
    policy = replace(policy, repeats=3, sequential=False)

    def regressions(drift: float, slowed: str | None) -> set[str]:
        pairs = {}
        for index in range(20):
            times = [math.exp(value) for value in rng.sample(processes[index % 4], 6)]
            factor = drift * (1.2 if str(index) == slowed else 1)
            pairs[str(index)] = times[:3], [ms * factor for ms in times[3:]]
        return {key for key, one in speedups(pairs, False, policy).items() if one.verdict is Verdict.SLOWER}

    return {
        "false_alarms": fmean(bool(regressions(1, None)) for _ in range(tries)),
        "false_alarms_with_drift": fmean(bool(regressions(1.015, None)) for _ in range(tries)),
        "misses": fmean(str(n % 20) not in regressions(1, str(n % 20)) for n in range(tries)),
    }


def strays(
    sweeps: int, seed: int, policy: RepeatPolicy, usual: float = 80, slow: float = 400
) -> dict[str, float]:
    """Return what is said of a variant that is `slow` in one process of four, against a steady 100.

    All but `none_seen` are shares of the sweeps that saw a slow process.
    """
    totals: Counter[str] = Counter()
    for number in range(sweeps):
        rng = random.Random(f"{seed} strays {number}")
        plan = plan_of(["steady", "flaky"], dict.fromkeys(["steady", "flaky"], "steady"), policy)
        state = run(plan, partial(flaky_times, rng, usual, slow), rng, gpus=1)
        if all(trial.metrics["ms"] < (usual + slow) / 2 for trial in state.counted("flaky").values()):
            continue
        assert plan.question.objective
        winner, *_ = best(RunData(Folder(Path()), plan, tables.build(state)), plan.question.objective, None)
        verdict = config_results(state)[1].verdict
        totals.update(seen=1, faster=verdict is Verdict.FASTER, slower=verdict is Verdict.SLOWER)
        totals["wins"] += winner.key == "flaky"
    shares = {name: totals[name] / max(1, totals["seen"]) for name in ("faster", "slower", "wins")}
    return shares | {"none_seen": 1 - totals["seen"] / sweeps}


def flaky_times(rng: random.Random, usual: float, slow: float, keys: list[str]) -> list[float]:
    shared = rng.gauss(0, BLOCK_SPREAD)
    times = [100 if key == "steady" else slow if rng.random() < 0.25 else usual for key in keys]
    return [ms * math.exp(shared + rng.gauss(0, 0.005)) for ms in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["rules", "failures", "race", "compare", "strays"])
    parser.add_argument("--sweeps", type=int, default=200, help="for each row")
    parser.add_argument("--seed", type=int, default=2027, help="the rules were tuned on 1 and 7")
    parser.add_argument("--only", default="", help="these scenarios of the rules")
    given = parser.parse_args()
    if given.part in (None, "rules"):
        rules(given.sweeps, given.seed, [name for name in given.only.split(",") if name])
    if given.part in (None, "failures"):
        print(f"failures, default  no_speedup={lost_to_failures(given.sweeps // 4, given.seed, DEFAULT):.1%}")
    if given.part in (None, "race"):
        for name, racing in (("--best", True), ("without", False)):
            found = race(given.sweeps * (3 if racing else 1), given.seed, racing)
            print(f"race, {name:8}", *(f"{what}={value:.3f}" for what, value in found.items()), flush=True)
    if given.part in (None, "compare"):
        for name, policy in (("default", DEFAULT), ("strict", STRICT)):
            found = compare(10 * given.sweeps, given.seed, policy)
            print(f"compare, {name:8}", *(f"{what}={value:.1%}" for what, value in found.items()), flush=True)
    if given.part in (None, "strays"):
        for name, policy in WITH_STRAYS.items():
            found = strays(5 * given.sweeps, given.seed, policy)
            print(f"strays, {name:16}", *(f"{what}={value:.1%}" for what, value in found.items()), flush=True)


if __name__ == "__main__":
    main()
