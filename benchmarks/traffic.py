"""Replaying a real trace: verdicts, tuning and cache hits on a simulated server, through the real strategies.

    python -m benchmarks.traffic TRACE [--runs 40] [--only cached verdicts tuning]

TRACE is conversation_trace.jsonl from github.com/kvcache-ai/Mooncake, which may be gzipped.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from benchmarks.simulated_server import Engine, simulate
from benchmarks.simulated_sweeps import h100_noise
from orchestrator import Server, Sweep, grid
from orchestrator.driver.job import first_plan, secrets_of
from orchestrator.model.config import Config
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.steer.planner import Planner
from orchestrator.strategies import strategy_of
from orchestrator.strategies.strategy import Strategy
from orchestrator.subjects.build import subject_of
from orchestrator.subjects.served.load.trace_file import Trace

MINUTES, GAIN = 15, 1.1
Outcome = Callable[[Config, int, int], tuple[Any, float]]  # from the window and the seed: metrics and seconds


def sweep_on_one_gpu(
    sweep: Sweep, outcome: Outcome, seed: int, most_s: float, **given: Any
) -> tuple[Strategy, Counter[str]]:
    """Run until the sweep ends, or a block would take a server past `most_s`. Return each one's seconds too."""
    options = Options.checked(seed=seed, **given) if "search" in given else Options.checked(**given)
    strategy = strategy_of(options)
    plan = first_plan(sweep, subject_of(sweep, options), strategy, "", secrets_of(sweep, options))
    state = RunState(replace(plan, seed=random.Random(seed).getrandbits(62)))
    strategy.start(state)
    planner = Planner(state, dict.fromkeys(plan.configs, Resources()), strategy, random.Random(seed))
    spent: Counter[str] = Counter()
    while True:
        if (
            not planner.has_first_trials
            and strategy.configs_left()
            and (grown := strategy.grown(lambda _: True))
        ):
            new, state.plan = grown.configs.keys() - state.plan.configs.keys(), grown
            planner.add(dict.fromkeys(new, Resources()))
        if not (block := planner.next_block(lambda _: 1, lambda _: True)):
            return strategy, spent
        plan, trials, seconds = state.plan, [], Counter[str]()
        for spec in block.specs:
            config, name = plan.configs[spec.key], spec.new_trial_id()
            metrics, took = outcome(config, plan.seed + spec.repeat, plan.seed_of(spec.key, spec.repeat))
            seconds[spec.key] += round(took)
            trials.append(Trial(name, spec.key, config, spec.repeat, block.id, Status.OK, metrics=metrics))
        if max((spent + seconds).values()) > most_s:
            return strategy, spent
        spent += seconds
        for trial in trials:
            state.add(trial)
        planner.release(block)


def noisy(engine: Engine, rng: random.Random) -> Engine:
    """Each start has a speed of its own, by the H100's measured noise."""
    return replace(
        engine, speed=engine.speed * 2.718281828 ** rng.choice(rng.choice(rng.choice(h100_noise())))
    )


def verdicts(
    file: str, trace: Trace, runs: int, speed: float = 1, load: Any = None, require: Any = None
) -> None:
    load = load.filled({})
    sweep = Sweep(
        load,
        grid(gain=[1, GAIN]),
        server=Server("serve {trial__port} {gain}"),
        baseline={"gain": 1},
        require=require,
    )
    found, minutes, repeats = Counter[str](), [], []
    for seed in range(runs):
        rng = random.Random(seed)

        def outcome(config: Config, window: int, seed: int, rng: random.Random = rng) -> tuple[Any, float]:
            return simulate(noisy(Engine(speed * config["gain"]), rng), load, trace, require, window, seed)

        strategy, spent = sweep_on_one_gpu(sweep, outcome, seed, 60 * MINUTES)
        (variant,), judge = strategy.state.plan.pairs, strategy.judge
        judge.refresh()
        difference = judge.difference(variant)
        found[str(judge.budget().verdict(difference)) if difference else "unclear"] += 1
        minutes.append(max(spent.values(), default=0) / 60)
        repeats.append(len(strategy.state.counted(variant)))
    print(speed, load.requests, load.concurrency, dict(found), median(minutes), repeats, flush=True)
