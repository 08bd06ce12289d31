"""How long the KV study's 28 corner configs take, where the time goes, and what haste costs in accuracy.

python benchmarks/kv_wall_time.py [FOLDER]

Needs an 80 GB GPU. The peer is `passes=3`: a whole warm-up, and three timed passes. FOLDER keeps both runs.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator import grid
from sweeps import kv

Trial = dict[str, Any]

TARGET_S, TOLERANCE = 140, 0.005
THROUGHPUTS = ("overall_throughput", "prefill_throughput", "decode_throughput")
corners = kv.methods * grid(batch_size=[1, 128], input_len=[256, 2048])


def has_peer(config: dict[str, Any]) -> bool:
    """At the largest shape a peer takes most of a minute, so only two methods get one there."""
    if (config["batch_size"], config["input_len"]) != (128, 2048):
        return True
    return (config["method"], config["compression_mode"]) in (("streaming_llm", "sync"), ("mlp", "async"))


def run(configs: Any, folder: Path) -> list[Trial]:
    trials = replace(kv.sweep, grid=configs).run(out=folder, repeats=1).trials.to_pylist()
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


def report_gaps(trials: list[Trial], peers: list[Trial]) -> float:
    """Print each throughput's gap to the peer's, and return the largest gap in overall throughput."""
    ours = {label(trial): trial for trial in trials}
    print(f"{'against passes=3':<32} passes {'overall':>8} {'prefill':>8} {'decode':>8}")
    largest = 0.0
    for peer in peers:
        trial = ours[label(peer)]
        gaps = [trial[name] / peer[name] - 1 for name in THROUGHPUTS]
        print(f"{label(peer):<32} {trial['timed_passes']:>6}", *(f"{gap:+8.2%}" for gap in gaps))
        largest = max(largest, abs(gaps[0]))
    print(f"the largest gap in overall throughput is {largest:.2%}; the target is {TOLERANCE:.1%}")
    return largest


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        trials = run(corners, folder / "default")
        seconds = report_time(trials)
        peers = run(corners.where(has_peer) * grid(passes=[3]), folder / "peer")
    gap = report_gaps(trials, peers)
    return int(seconds > TARGET_S or gap > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
