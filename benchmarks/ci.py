"""How often `--fail-if-slower` and `raysweep history` raise a false alarm, and what they catch.

    python -m benchmarks.ci [gate] [history] [--sweeps N]

The gate's sweeps go through the real planner: 2,000 of 1 or 10 comparisons, and 200 of 100. Each share of
histories is of 1,000. In those, a run has three repeats with 2% noise, and drifts as a whole. A history's
configs share its 5% of false alarms, so a step is harder to prove among many.
"""

import argparse
import math
import random
from functools import partial
from statistics import fmean

from benchmarks.simulated_sweeps import Scenario, World, plan_of, run
from orchestrator.model.plan import RepeatPolicy
from orchestrator.results.summary import config_results
from orchestrator.stats.between_runs import history_steps
from orchestrator.stats.verdict import Verdict

SEED, REGRESSION, LARGE_REGRESSION = 2027, math.log(1.1), math.log(1.5)


def gate_fails(scenario: Scenario, rng: random.Random, regression: float) -> bool:
    """Run a sweep through the real planner. Its true differences are all gains, but for one `regression`."""
    world = World(scenario, rng)
    world.truth = {key: -abs(effect) for key, effect in world.truth.items()} | {"w0v0": regression}
    state = run(
        plan_of(list(world.truth), world.baselines, RepeatPolicy(guards_slower=True)), world.times, rng
    )
    return any(
        result.speedup and result.speedup.verdict is Verdict.SLOWER for result in config_results(state)
    )


def gate(sweeps: int) -> None:
    print("configs, noise, gains: sweeps that fail without a regression (target 5%), and with one of 10%")
    for workloads, noise, effects in [
        (1, "h100", "none"),
        (1, "normal", "none"),
        (10, "h100", "none"),
        (10, "normal", "mixed"),
        (100, "h100", "none"),
        (100, "h100", "mixed"),
    ]:
        scenario, count = Scenario(workloads, 1, effects, noise), sweeps * (10 if workloads < 100 else 1)
        rates = [
            fmean(gate_fails(scenario, random.Random(f"{SEED} {scenario} {n}"), loss) for n in range(tries))
            for loss, tries in ((0, count), (REGRESSION, count // 4))
        ]
        print(f"{workloads:4} {noise:7} {effects:6} {rates[0]:6.1%} {rates[1]:6.1%}", flush=True)


def marks(rng: random.Random, runs: int, configs: int, drift: float, step: float, at: int) -> list[set[int]]:
    """Return each config's marked steps. With a true `step` from the run `at` on, only that config's."""
    found = []
    for _ in range(1 if step else configs):
        levels = [rng.gauss(0, drift) + step * (n >= at) for n in range(runs)]
        moments = [[math.exp(level + rng.gauss(0, 0.02)) for _ in range(3)] for level in levels]
        found.append(set(history_steps(moments, False, configs)))
    return found


def history(sweeps: int) -> None:
    print(
        "runs, configs, drift between runs: flat histories with a step (target under 5%); "
        "a 1.5× step found in the last run (target 99% of three runs); a 10% step halfway found"
    )
    for runs, configs in ((2, 1), (3, 1), (3, 10), (4, 1), (5, 1), (10, 10), (30, 1), (30, 10)):
        for drift in (0, 0.02, 0.05):
            rng = random.Random(f"{SEED} {runs} {configs} {drift}")
            draw = partial(marks, rng, runs, configs, drift)
            false = fmean(any(draw(0, 0)) for _ in range(5 * sweeps))
            last = fmean(runs - 1 in draw(LARGE_REGRESSION, runs - 1)[0] for _ in range(5 * sweeps))
            halfway = fmean(bool(draw(REGRESSION, runs // 2)[0]) for _ in range(5 * sweeps))
            print(f"{runs:4} {configs:4} {drift:4.0%} {false:6.1%} {last:6.1%} {halfway:6.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["gate", "history"])
    parser.add_argument("--sweeps", type=int, default=200)
    given = parser.parse_args()
    for name in given.parts:
        {"gate": gate, "history": history}[name](given.sweeps)


if __name__ == "__main__":
    main()
