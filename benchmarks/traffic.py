"""A real trace against a simulated server: its cache hits, and verdicts and tuning by the real strategies.

    python -m benchmarks.traffic TRACE [--runs 300] [--only cached|verdicts|searches|tuning]

TRACE is conversation_trace.jsonl from github.com/kvcache-ai/Mooncake, which may be gzipped.

Each start of the server gets the H100's measured noise. The prompts, windows, metrics and verdicts are the
real code's. A sweep is cut off before either server has run for 15 simulated minutes, warm-ups included. Each
load at a concurrency gets 300 sweeps, and the search, within 10 s to the first token, gets 10.

Tuning uses `concurrency: 32, requests: 100`, and 60 s for each start. A setting's true throughput is taken
over eight windows; 18 of the 500 are within 5% of the best.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from benchmarks.simulated_server import CONTEXT, Engine, Trials
from benchmarks.simulated_sweeps import h100_noise
from orchestrator import Load, Server, Sweep, grid
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run_data import RunData
from orchestrator.driver.job import compile_sweep
from orchestrator.model.columns import SETUP_WAIT
from orchestrator.model.config import Config
from orchestrator.model.serving import TOKEN_RATE
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.strategies.strategy import Strategy
from orchestrator.subjects.served.load.replay import Window
from orchestrator.subjects.served.load.trace_file import Trace, read_trace
from orchestrator.subjects.served.target import window_of

MINUTES, GAIN = 15, 1.1
START_S, MOST_STARTS, GOOD, TRUE_WINDOWS = 60, 25, 0.95, 8
SETTINGS = grid(
    chunk=[256, 512, 2048, 8192, 32768],
    most_running=[4, 8, 16, 32, 64],
    pool_tokens=[50_000, 100_000, 200_000, 300_000, 400_000],
    cache_tokens=[0, 4_000_000],
    bytes_share=[1, 0.5],
)
NOISE = [value for kind in h100_noise() for block in kind for value in block]


def sweep_on_one_gpu(
    sweep: Sweep,
    options: Options,
    trials: Trials,
    engine_of: Callable[[Config], Engine],
    seed: int,
    most_s: float = math.inf,
) -> tuple[Strategy, Counter[str]]:
    """Run until the sweep ends, or would take a server past `most_s`. Return each one's seconds too.

    Each start of a server has a speed of its own, by the H100's measured noise.
    """
    rng, job = random.Random(seed), compile_sweep(sweep, options)
    state, strategy = RunState(replace(job.plan, seed=rng.getrandbits(62))), job.strategy
    strategy.start(state)
    planner = job.planner(state)
    spent: Counter[str] = Counter()
    while True:
        if not planner.has_first_trials:
            planner.add(job.demands(strategy.grow(planner.batch, job.admit)))
            planner.reconsider(state.plan.configs if not strategy.configs_left() else [])
        if not (block := planner.next_block(lambda _: 1, lambda _: True)):
            return strategy, spent
        ended, seconds, now = [], Counter[str](), state.elapsed
        for spec in block.specs:
            engine = engine_of(config := state.plan.configs[spec.key])
            engine = replace(engine, speed=engine.speed * math.exp(rng.choice(NOISE)))
            metrics, took = trials.run(engine, window_of(state.plan.seed, spec.repeat))
            seconds[spec.key] += round(took)
            now += START_S + took
            trial = Trial(spec.new_trial_id(), spec.key, config, spec.repeat, block.id, Status.OK)
            if not state.plan.tuning or now <= state.plan.tuning.deadline:
                columns = {"trial__wall_s": took, SETUP_WAIT: START_S}
                ended.append(replace(trial, metrics=metrics, columns=columns, elapsed=now))
        if max((spent + seconds).values()) > most_s:
            return strategy, spent
        spent += seconds
        for trial in ended:
            state.add(trial)
            planner.observe(trial.slot_s)
        if len(ended) < len(block.specs):
            return strategy, spent
        planner.release(block)


def cached(file: str, trace: Trace, runs: int) -> None:
    print(f"A cache could have {trace.cached_share():.1%} of the whole trace's prompts. In three windows,")
    print("what the trace implies, and the worst error of cached_share. The target is 3 points.")
    for requests in (50, 200, 1000, 3000):
        trials = Trials(Load(trace=file, concurrency=16, requests=requests), trace)
        implied = [Window(trace.within(CONTEXT), requests, n).cached_share for n in range(3)]
        found = [trials.run(Engine(cache_tokens=10**9), n)[0]["cached_share"] or 0 for n in range(3)]
        error = max(abs(one - other) for one, other in zip(implied, found, strict=True))
        print(f"  {requests} requests: {fmean(implied):.1%}, {100 * error:.1f} points", flush=True)


def ranking(load: Load, trace: Trace, runs: int, require: str | None = None, minutes: float = MINUTES) -> str:
    """Describe the verdicts on a server that is 10% faster than its baseline."""
    server, trials = Server("serve {trial__port} {speed}"), Trials(load, trace, require)
    sweep = Sweep(load, grid(speed=[1, GAIN]), server=server, baseline={"speed": 1}, require=require)
    found, seconds, repeats = Counter[str](), [], []
    for seed in range(runs):
        strategy, spent = sweep_on_one_gpu(
            sweep, Options.checked(), trials, lambda config: Engine(**config), seed, 60 * minutes
        )
        (variant,), judge = strategy.state.plan.pairs, strategy.judge
        judge.refresh()
        difference = judge.difference(variant)
        speedup = difference and judge.budget().speedup(difference)
        found[str(speedup.verdict) if speedup else "no result"] += 1
        ratio = (speedup and speedup.ratio) or 1
        found["with the higher mean"] += ratio > 1
        found["with the lower mean"] += ratio < 1
        seconds.append(max(spent.values(), default=0))
        repeats.append(len(strategy.state.counted(variant)))
    shares = ", ".join(f"{count / runs:.1%} {name}" for name, count in sorted(found.items()))
    return f"{shares}; in the median {median(repeats):g} repeats and {median(seconds) / 60:.1f} minutes"


def verdicts(file: str, trace: Trace, runs: int) -> None:
    print(f"{runs} sweeps that saturate both servers, cut off at {MINUTES} minutes for each.")
    print("The target is 95% ranked rightly, and at most 1% wrongly.")
    for users, requests in ((16, 50), (32, 100), (32, 200)):
        load = Load(trace=file, concurrency=users, requests=requests)
        print(f"  {users} users, {requests} requests: {ranking(load, trace, runs)}", flush=True)


def searches(file: str, trace: Trace, runs: int) -> None:
    runs = max(1, runs // 10)
    print(f"{runs} sweeps with speed: search, within 10 s to the first token.")
    for requests, minutes in ((30, MINUTES), (50, 120)):
        load = Load(trace=file, speed="search", requests=requests)
        found = ranking(load, trace, runs, "ttft_p95_ms<10000", minutes)
        print(f"  {requests} requests, cut off at {minutes} minutes: {found}", flush=True)


def tuning(file: str, trace: Trace, runs: int) -> None:
    load, runs = Load(trace=file, concurrency=32, requests=100), max(1, runs // 10)
    trials, axes = Trials(load, trace), SETTINGS.axes()
    rates, quickest_s = {}, math.inf
    for config in SETTINGS:
        found = [trials.run(Engine(**config), window) for window in range(TRUE_WINDOWS)]
        rates[Engine(**config)] = fmean(metrics[TOKEN_RATE] or 0 for metrics, _ in found)
        quickest_s = min(quickest_s, START_S + fmean(took for _, took in found))
    shares = {engine: rate / max(rates.values()) for engine, rate in rates.items()}
    good = sum(share >= GOOD for share in shares.values())
    print(f"Of {len(shares)} settings, {good} are within 5% of the best, over {TRUE_WINDOWS} windows.")
    print(f"The target is one of them in {MOST_STARTS} server starts, of {START_S} s each.")
    server = Server(" ".join(["serve {trial__port}", *(f"{{{axis}}}" for axis in axes)]))
    sweep = Sweep(load, SETTINGS, server=server)
    for seconds in (round(times * MOST_STARTS * quickest_s) for times in (1, 2)):
        winners, starts = [], []
        for seed in range(runs):
            options = Options.checked(tune=seconds, seed=seed)
            state = sweep_on_one_gpu(sweep, options, trials, lambda config: Engine(**config), seed)[0].state
            (standing,) = conclude(RunData(Folder("unused"), *tables.judge(state))).standings
            winners.append(shares[Engine(**standing.winner.config)] if standing.winner else 0)
            starts.append(len(state.history.trials))
        print(
            f"  --tune {seconds}: {sum(share >= GOOD for share in winners)} of {runs} winners are that good;",
            f"the median has {median(winners):.1%} of the best, and the worst {min(winners):.1%};",
            f"{median(starts):g} starts in the median, and at most {max(starts)}",
            flush=True,
        )


def main() -> None:
    parts = {"cached": cached, "verdicts": verdicts, "searches": searches, "tuning": tuning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    trace = read_trace(arguments.trace)
    for name in [arguments.only] if arguments.only else parts:
        parts[name](str(arguments.trace.resolve()), trace, arguments.runs)


if __name__ == "__main__":
    main()
