"""How long one pass over the KV study's grid takes, where the time goes, and what haste costs in accuracy.

python benchmarks/kv_wall_time.py [--only time|accuracy] [--out FOLDER] [--run FOLDER]

Needs an 80 GB GPU, unless `--run` names a run of the study to read the times from. The peer in accuracy is
`passes=3`: a whole warm-up, and three timed passes. Each config and its peer run back to back, several times,
so that the gap between them has an interval.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from orchestrator import Sweep, grid, load, task, zipped
from sweeps import kv as study
from tasks.kv import kv

Trial = dict[str, Any]

TARGET_S, TOLERANCE, REPEATS = 400, 0.005, 4
# Short generations, in which a cold start weighs the most, and prefills that meet the GPU's power limit.
furthest = zipped(
    method=["knorm", "mlp", "mlp", "none", "streaming_llm", "knorm", "streaming_llm"],
    mode=["sync", "async", "sync", "sync", "async", "sync", "sync"],
    batch_size=[1, 1, 8, 8, 128, 128, 128],
    input_len=[256, 256, 512, 2048, 256, 256, 2048],
)


@task(preload=["tasks.kv.preload"])
def with_passes(method: str, mode: Any, batch_size: int, input_len: int, passes: int | None) -> Trial:
    """The study's task, with `mode` for short."""
    return kv(method=method, compression_mode=mode, batch_size=batch_size, input_len=input_len, passes=passes)


def first_pass(folder: Path, stored: Path | None) -> list[Trial]:
    run = load(stored) if stored else study.sweep.run(out=folder, repeats=1)
    trials = [trial for trial in run.trials.to_pylist() if trial["trial__repeat"] == 0]
    for trial in trials:
        if trial["status"] not in ("ok", "oom"):
            sys.exit(f"{label(trial)} failed: {trial['error']}")
    return trials


def label(trial: Trial) -> str:
    return f"{trial['batch_size']} × {trial['input_len']} {trial['method']} {trial['compression_mode']}"


def causes(trial: Trial) -> dict[str, float]:
    """Split one trial's wall time, in milliseconds."""
    task = {
        "timed passes": trial["passes_time_ms"],
        "warm-up, with the first use of libraries": trial["warmup_time_ms"],
        "CUDA start, prompts, compressor": trial["setup_time_ms"],
        "building the model": trial["load_time_ms"],
        "loading kernels, graph capture": trial["capture_time_ms"],
    }
    return task | {"fork, exit and the rest": 1e3 * trial["trial__wall_s"] - sum(task.values())}


def report_time(trials: list[Trial]) -> float:
    """Print where the trials' time went, and return its sum in seconds."""
    total = sum(trial["trial__wall_s"] for trial in trials)
    rows = [causes(trial) for trial in trials if trial["status"] == "ok"]
    seconds = {cause: sum(row[cause] for row in rows) / 1e3 for cause in rows[0]}
    seconds["trials that ran out of memory"] = total - sum(seconds.values())
    print(f"{trials[0]['gpu__name']}: {len(trials)} trials in {total:.1f} s; the target is {TARGET_S} s")
    for cause, spent in seconds.items():
        print(f"  {cause:<42} {spent:6.1f} s {spent / total:6.1%}")
    return total


def report_gaps(folder: Path) -> float:
    """Print each config's gap in overall throughput to its peer, and return the largest."""
    configs = furthest * grid(passes=[3, None])
    sweep = Sweep(with_passes, configs, baseline={"passes": 3}, maximize="overall_throughput")
    rows = [row for row in sweep.run(out=folder, repeats=REPEATS).rows() if row["passes"] is None]
    for row in rows:
        gap, low, high = (row[name] - 1 for name in ("speedup", "speedup__low", "speedup__high"))
        name = label(row | {"compression_mode": row["mode"]})
        print(f"{name:<32} {gap:+.2%} against passes=3 ({low:+.2%} to {high:+.2%})")
    largest = max(abs(row["speedup"] - 1) for row in rows)
    print(f"the largest gap is {largest:.2%}; the target is {TOLERANCE:.1%}")
    return largest


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["time", "accuracy"])
    parser.add_argument("--out", type=Path)
    parser.add_argument("--run", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.out or Path(scratch)
        is_slow = given.only != "accuracy" and report_time(first_pass(folder / "study", given.run)) > TARGET_S
        is_off = given.only != "time" and report_gaps(folder / "peers") > TOLERANCE
    return int(is_slow or is_off)


if __name__ == "__main__":
    sys.exit(main())
