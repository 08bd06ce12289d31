"""How much of a sweep's wall time the model works, and where the rest goes. Needs an 80 GB GPU.

python benchmarks/kv_wall_time.py [REPEATS [FOLDER]]
"""

import sys
import tempfile
import time
from typing import Any

from orchestrator import Sweep, zipped
from sweeps.kv import methods
from tasks.kv import kv

TARGET = 0.85
sweep = Sweep(kv, methods * zipped(batch_size=[8, 32, 128], input_len=[2048, 1024, 512]), needs_gpu=True)


def causes(trial: dict[str, Any]) -> dict[str, float]:
    """One trial's milliseconds. The warm-up counts as model time only up to the length of a timed pass."""
    first_use = max(0.0, trial["warmup_time_ms"] - trial["total_time_ms"])
    task = {
        "timed passes": trial["passes_time_ms"],
        "warm-up pass": trial["warmup_time_ms"] - first_use,
        "first use of libraries and memory": first_use,
        "CUDA start, prompts, compressor": trial["setup_time_ms"],
        "building the model": trial["load_time_ms"],
        "loading kernels, graph capture": trial["capture_time_ms"],
    }
    return task | {
        "rest of the task": 1e3 * trial["trial__task_s"] - sum(task.values()),
        "fork and exit": 1e3 * (trial["trial__wall_s"] - trial["trial__task_s"]),
    }


def main() -> int:
    repeats = int(sys.argv[1]) if sys.argv[1:] else 3
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        trials = sweep.run(out=sys.argv[2] if sys.argv[2:] else scratch, repeats=repeats).trials.to_pylist()
        whole = time.perf_counter() - began
    if failed := [trial for trial in trials if trial["status"] != "ok"]:
        sys.exit(f"{len(failed)} trials failed; the first: {failed[0]['error']}")
    if len({trial["gpu__uuid"] for trial in trials}) > 1:
        sys.exit("trials ran side by side, so their times do not add up: set CUDA_VISIBLE_DEVICES=0")

    rows = [causes(trial) for trial in trials]
    seconds = {cause: sum(row[cause] for row in rows) / 1e3 for cause in rows[0]}
    span = (max(t["trial__ended"] for t in trials) - min(t["trial__started"] for t in trials)).total_seconds()
    seconds["between trials"] = span - sum(seconds.values())
    print(f"{trials[0]['gpu__name']}: {len(trials)} trials in {span:.1f} s")
    for cause, total in seconds.items():
        print(f"  {cause:<35} {total / len(trials):6.2f} s a trial {total / span:6.1%}")
    model = seconds["timed passes"] + seconds["warm-up pass"]
    print(f"the model works for {model / span:.1%} of that time; the target is {TARGET:.0%}")
    print(f"with the {whole - span:.1f} s that a sweep takes once for Ray and imports: {model / whole:.1%}")
    return int(model / span < TARGET)


if __name__ == "__main__":
    sys.exit(main())
