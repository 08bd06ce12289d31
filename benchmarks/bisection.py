"""How often `--bisect` names the right commit, and in how many trials.

The histories are simulated, and the planner, the strategy and the judge are the real ones. The peer is
`git bisect` with a threshold halfway between the ends, on the mean of as many trials as ours takes.

    python -m benchmarks.bisection [RUNS]
"""

import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from benchmarks.simulated_sweeps import BLOCK_SPREAD, NOISES
from orchestrator.model.bisection import STEP, Bisection, Finding
from orchestrator.model.config import identity
from orchestrator.model.needs import Resources
from orchestrator.model.plan import Plan, RepeatPolicy, VerdictRule
from orchestrator.model.question import Objective, Question
from orchestrator.model.revisions import COMMIT, Revision
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.judge import Judge
from orchestrator.results.state import RunState
from orchestrator.steer.planner import Planner
from orchestrator.strategies.bisect import BisectStrategy

COMMITS = 64  # after the good one
NOISE = 0.03  # of one process
POLICY = RepeatPolicy(rule=VerdictRule.STRICT, tolerance=VerdictRule.STRICT.default_tolerance)
Times = Mapping[str, float | None]  # each commit's true time; None if it does not build


def straight(count: int) -> dict[str, Revision]:
    """Return a history without merges, whose commits are called "0" to `count`."""
    return {str(n): Revision(str(n), f"Change {n}", n, parents=(str(n - 1),)) for n in range(count + 1)}


def first_plan(revisions: dict[str, Revision], bisection: Bisection | None = None) -> Plan:
    good, *_, bad = revisions
    bisection = bisection or Bisection(good, bad)
    configs = {identity(config): config for config in bisection.first_step.configs({})}
    baselines = dict.fromkeys(configs, next(iter(configs)))
    plan = Plan("simulated", "", [COMMIT, STEP], configs, baselines, Question(Objective("ms", False)), POLICY)
    return replace(plan, revisions=revisions, bisection=bisection)


def bisect(
    state: RunState,
    times: Times,
    noise: Callable[[], float],
    rng: random.Random,
    most: float = math.inf,
    flaky: Container[str] = (),
) -> RunState:
    """Run a bisection to its end, or until it has the `most` trials.

    One process in four of a `flaky` commit takes five times as long.
    """
    strategy = BisectStrategy(Options())
    strategy.start(state)
    planner = Planner(state, dict.fromkeys(state.plan.configs, Resources()), strategy, rng)
    while len(state.history.trials) < most:
        if not planner.has_work and (plan := strategy.grown(lambda _: True)):
            before, state.plan = state.plan, plan
            planner.add({key: Resources() for key in plan.configs if key not in before.configs})
        if not (block := planner.next_block(lambda _: 1, lambda _: True)):
            break
        shared = rng.gauss(0, BLOCK_SPREAD)
        for spec in block.specs:
            config = state.plan.configs[spec.key]
            ms = times[config[COMMIT]]
            trial = Trial(
                spec.new_trial_id(), spec.key, config, spec.repeat, block.id, Status.ERROR, "no build"
            )
            if ms:
                ms *= 5 if config[COMMIT] in flaky and rng.random() < 0.25 else 1
                trial = replace(
                    trial, status=Status.OK, error=None, metrics={"ms": ms * math.exp(shared + noise())}
                )
            state.add(trial)
        planner.release(block)
    state.plan = strategy.concluded()
    return state


def finding_of(state: RunState) -> Finding:
    assert state.plan.bisection and state.plan.bisection.finding
    return state.plan.bisection.finding


def times_with(steps: Mapping[int, float], broken: tuple[int, ...] = (), count: int = COMMITS) -> Times:
    """Return the times of a straight history in which these commits multiply the time by these factors."""
    return {
        str(n): None if n in broken else math.prod(factor for at, factor in steps.items() if at <= n)
        for n in range(count + 1)
    }


def threshold_bisect(times: Times, noise: Callable[[], float], rng: random.Random, trials: int) -> int:
    each = max(1, round(trials / (math.log2(COMMITS) + 2)))

    def measured(commit: int) -> float:
        return math.log(times[str(commit)] or 1) + fmean(
            rng.gauss(0, BLOCK_SPREAD) + noise() for _ in range(each)
        )

    fast, slow = 0, COMMITS
    threshold = (measured(fast) + measured(slow)) / 2
    while slow - fast > 1:
        middle = (fast + slow) // 2
        fast, slow = (fast, middle) if measured(middle) > threshold else (middle, slow)
    return slow


def simulate(
    runs: int,
    factors: list[float],
    noise_kind: str = "normal",
    broken_share: float = 0.0,
    is_flaky: bool = False,
) -> dict[str, float]:
    """Return the share of runs with each outcome, and their mean number of trials."""
    counts: Counter[str] = Counter()
    for seed in range(runs):
        rng = random.Random(seed)
        places = sorted(rng.sample(range(1, COMMITS + 1), len(factors)))
        broken = tuple(n for n in range(1, COMMITS) if rng.random() < broken_share)
        times, noise = (
            times_with(dict(zip(places, factors, strict=True)), broken),
            NOISES[noise_kind](rng, NOISE),
        )
        flaky = [str(n) for n in range(places[0], COMMITS + 1)] if is_flaky else []
        state = bisect(RunState(first_plan(straight(COMMITS))), times, noise, rng, flaky=flaky)
        losses = [loss for loss in finding_of(state).losses if not loss.is_spread]
        hits = [any(str(place) in loss.suspects for place in places) for loss in losses]
        counts["right"] += bool(losses) and all(hits) and len(losses) == len(places)
        counts["partly"] += bool(losses) and all(hits) and len(losses) < len(places)
        counts["wrong"] += not all(hits)
        counts["none"] += not losses
        counts["trials"] += len(state.history.trials)
        if len(factors) == 1 and hits == [True] and not is_flaky:
            judge, (_, key) = Judge(state), map(identity, losses[0].step.configs({}))
            speedup = judge.budget().speedup(judge.difference(key))  # type: ignore[arg-type]
            counts["covered"] += (speedup.low or 0) <= 1 / factors[0] <= (speedup.high or 0)
        if len(factors) == 1 and not broken_share:
            counts["peer wrong"] += (
                threshold_bisect(times, noise, rng, len(state.history.trials)) not in places
            )
    return {name: count / runs for name, count in counts.items()}


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    scenarios: dict[str, tuple[Any, ...]] = {
        "one 10% step": ([1.1], "normal", 0.0),
        "no step": ([], "normal", 0.0),
        "one 5% step": ([1.05], "normal", 0.0),
        "two 10% steps": ([1.1, 1.1], "normal", 0.0),
        "10%, a fifth of commits broken": ([1.1], "normal", 0.2),
        "10%, 5% of processes disturbed": ([1.1], "outliers", 0.0),
        "10%, and from then on one process in four is slow": ([1.1], "normal", 0.0, True),
        "20% faster, but one process in four is slow": ([0.8], "normal", 0.0, True),
    }
    for name, scenario in scenarios.items():
        found = simulate(runs, *scenario)
        trials = found.pop("trials")
        print(
            f"{name}: {trials:.0f} trials;", ", ".join(f"{k} {v:.1%}" for k, v in found.items()), flush=True
        )


if __name__ == "__main__":
    main()
