"""On a GPU: false verdicts among identical configs, detecting a second process, and telemetry's cost.

python benchmarks/gpu_trust.py [pairs] [intruder] [telemetry]
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from orchestrator import Sweep, grid, measure, task

# Each takes about half a second. The first is bound by the GPU, and the second by Python and kernel launches.
PRODUCTS = {8192: 300, 64: 50_000}
# Answers each line with the mean time of a matrix product.
MULTIPLIER = """
import sys, time, torch
a = torch.randn({size}, {size}, dtype=torch.bfloat16, device="cuda")
for _ in sys.stdin:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range({count}):
        a @ a
    torch.cuda.synchronize()
    print(1e3 * (time.perf_counter() - began) / {count}, flush=True)
"""
INTRUDER = """
import ctypes, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
print(flush=True)
sys.stdin.read()
"""


@task(preload=["torch"])
def product(size: int, twin: str = "a", signal: str = "") -> dict[str, float]:
    import torch

    a = torch.randn(size, size, dtype=torch.bfloat16, device=measure.device())
    if signal and not os.path.exists(signal):
        Path(signal).touch()
        time.sleep(3)
    return {"ms": measure.time(lambda: a @ a, max_seconds=0.2)}


def pairs(folder: Path, budget: float) -> None:
    sizes = grid(size=range(1024, 1024 + 20 * 128, 128), twin=["a", "b"])
    run = Sweep(product, sizes, baseline={"twin": "a"}, minimize="ms").run(folder / "pairs", budget=budget)
    rows = run.rows("twin==b")
    flagged = run.trials.num_rows - run.trials["gpu__contamination"].null_count
    print(f"20 identical pairs on {rows[0]['gpu__name']}: {dict(Counter(row['verdict'] for row in rows))}")
    print(f"  'speedup > 1' calls {sum(row['speedup'] > 1 for row in rows)} of them wins")
    print(f"  speedups from {min(r['speedup'] for r in rows):.3f} to {max(r['speedup'] for r in rows):.3f}")
    print(f"  {run.trials.num_rows} trials, {flagged} flagged as contaminated")


def intruder(folder: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    signal = folder / "running"

    def intrude() -> None:
        deadline = time.monotonic() + 120
        while not signal.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        with python(INTRUDER) as process:
            assert process.stdout and process.stdout.readline()
            time.sleep(0.5)

    with ThreadPoolExecutor(1) as thread:
        visit = thread.submit(intrude)
        run = Sweep(product, grid(size=4096, signal=str(signal))).run(folder / "intruder", repeats=2)
        visit.result()
    print("A second process visits the GPU during the first trial:")
    for trial in run.trials.to_pylist():
        print(f"  repeat {trial['trial__repeat']}: {trial['trial__excluded'] or 'counted'}")


def telemetry(size: int, rounds: int) -> None:
    import select

    from orchestrator.slot import gpus
    from orchestrator.slot.supervise import POLL_S
    from orchestrator.slot.telemetry import Telemetry
    from orchestrator.stats.intervals import estimate

    watcher = Telemetry(gpus.find(os.environ.get("CUDA_VISIBLE_DEVICES", "0")), {})
    with python(MULTIPLIER.format(size=size, count=PRODUCTS[size])) as process:

        def window(watched: bool) -> float:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            while not select.select([process.stdout], [], [], POLL_S)[0]:
                if watched:
                    watcher.poll(os.getpid())
            return float(process.stdout.readline())

        for _ in range(4):
            window(False)
        orders = [(bool(index % 2), not index % 2) for index in range(rounds)]
        times = [{watched: window(watched) for watched in order} for order in orders]
    assert watcher.columns()["gpu__sm_clock_mhz"], "NVML gave no reading, so nothing was tested"
    change = estimate([100 * math.log(pair[True] / pair[False]) for pair in times])
    bare = estimate([pair[False] for pair in times]).mean
    print(f"Telemetry moves a {bare:.3g} ms product by {change.mean:+.2f}% ± {change.half_width(0.05):.2f}%")


def python(code: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def main() -> None:
    from orchestrator.cluster.connect import connected

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["pairs", "intruder", "telemetry"])
    parser.add_argument("--budget", type=float, default=300, help="seconds for the pairs' adaptive repeats")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, connected("local", False, print):
        if "intruder" in given.parts:
            intruder(Path(folder))
        if "telemetry" in given.parts:
            for size in PRODUCTS:
                telemetry(size, rounds=20)
        if "pairs" in given.parts:
            pairs(Path(folder), given.budget)


if __name__ == "__main__":
    main()
