"""What one isolated trial costs, beside plain Tune; and whether forked and spawned trials agree.

    python benchmarks/isolation.py

A trial's cost is the time from one trial's end to the next one's, so it leaves out each slot's imports.
Forked and spawned trials then time a small network that is bound by Python. Their means are compared by a 95%
interval, and their spreads by the Brown–Forsythe test.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from orchestrator import Sweep, grid, measure, task

CORES = len(os.sched_getaffinity(0))  # all of them, so that trials run one at a time on both sides


def one_operation(device: str) -> float:
    import torch
    from transformers import LlamaForCausalLM  # noqa: F401

    torch.ones(8, device=device).sum().item()
    return time.time()


@task(preload=["torch", "transformers.models.llama.modeling_llama"], cpus=CORES)
def forked(index: int) -> dict[str, float]:
    return {"ended": one_operation(measure.device())}


@task(preload=["torch"], fork=lambda config: config["start"] == "fork", cpus=1)
def small_network(start: str) -> dict[str, float]:
    """Bound by Python and the allocator, where a fork's shared pages would show if anywhere."""
    import torch

    device = measure.device()
    layers = [module for _ in range(16) for module in (torch.nn.Linear(256, 256), torch.nn.GELU())]
    network, batch = torch.nn.Sequential(*layers).to(device), torch.randn(64, 256, device=device)
    with torch.inference_mode():
        return {"ms": measure.time(lambda: network(batch), max_seconds=0.5)}


def pace(ends: list[float]) -> float:
    """Seconds from one trial's end to the next one's, with everything between them."""
    return (max(ends) - min(ends)) / (len(ends) - 1)


def plain_tune(trials: int, gpu: bool, storage: Path) -> list[float]:
    from ray import tune

    def trainable(config: dict[str, Any]) -> dict[str, float]:
        return {"ended": one_operation("cuda" if gpu else "cpu")}

    tuner = tune.Tuner(
        tune.with_resources(trainable, {"cpu": CORES, "gpu": int(gpu)}),
        tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=False),
        run_config=tune.RunConfig(storage_path=str(storage), verbose=0),
    )
    return [result.metrics["ended"] for result in tuner.fit()]


def cost(folder: Path, trials: int, peer_trials: int) -> None:
    began = time.time()
    run = Sweep(forked, grid(index=range(trials))).run(folder / "cost", repeats=1)
    ours, first = run.trials["ended"].to_pylist(), run.rows()[0]
    assert set(run.trials["trial__start"].to_pylist()) == {"fork"}
    peer = pace(plain_tune(peer_trials, first["trial__device"] == "cuda", folder / "tune"))
    print(f"On {first['gpu__name'] or first['cpu__name']}, one trial that imports torch and transformers:")
    print(f"  plain Tune, reuse_actors=False  {peer:7.3f} s")
    print(
        f"  raysweep                        {pace(ours):7.3f} s, {peer / pace(ours):.1f}x less (target 20x)"
    )
    task_s = statistics.fmean(run.trials["trial__task_s"].to_pylist())
    print(f"    of which the task itself      {task_s:7.3f} s")
    print(f"    once per slot, before that    {min(ours) - began:7.3f} s")


def agreement(folder: Path, repeats: int) -> None:
    from scipy.stats import levene

    sweep = Sweep(small_network, grid(start=["spawn", "fork"]), baseline={"start": "spawn"}, minimize="ms")
    run = sweep.run(folder / "agreement", repeats=repeats)
    trials = run.trials.to_pylist()
    times = {how: [t["ms"] for t in trials if t["trial__start"] == how] for how in ("spawn", "fork")}
    for how, values in times.items():
        print(f"{how:6} mean {statistics.fmean(values):.4f} ms, deviation {statistics.stdev(values):.4f} ms")
    row = run.rows("start==fork")[0]
    print(f"fork against spawn: {row['speedup']:.3f} [{row['speedup__low']:.3f}, {row['speedup__high']:.3f}]")
    print(f"equal spreads, Brown-Forsythe: p = {levene(*times.values()).pvalue:.2f}")


def main() -> None:
    from orchestrator.cluster.connect import connected

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--peer-trials", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=20, help="forked and spawned trials each")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, connected("local", False, print):
        cost(Path(folder), given.trials, given.peer_trials)
        agreement(Path(folder), given.repeats)


if __name__ == "__main__":
    main()
