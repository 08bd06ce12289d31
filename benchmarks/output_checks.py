"""What checking a 1 GiB output costs, and whether one wrong row in it is found.

    python benchmarks/output_checks.py OUT

`mib=0` is the same sweep with a tiny output: the floor for the journal and for the driver's memory.

The configs are a matrix product in fp32, in bf16, and in bf16 with one wrong row. Each runs once.
"""

import resource
import sys
import time
from pathlib import Path

from orchestrator import Sweep, grid, measure, task

COLUMNS = 256


@task(preload=["torch"])
def product(way: str, mib: int) -> dict[str, float]:
    import torch

    device, dtype = measure.device(), torch.float32 if way == "fp32" else torch.bfloat16
    a = torch.randn(max(8, mib * 2**20 // (4 * COLUMNS)), 64, device=device).to(dtype)
    b = torch.randn(64, COLUMNS, device=device).to(dtype)
    with measure.phase("product") as timed:
        result = a @ b
    if way == "wrong_row":
        result[-3] = result[0]

    def peaks_mib() -> tuple[float, float]:
        on_gpu = torch.cuda.max_memory_allocated() if device == "cuda" else 0
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10, on_gpu / 2**20

    before, began = peaks_mib(), time.perf_counter()
    measure.output(result)
    seconds, after = time.perf_counter() - began, peaks_mib()
    return {
        "ms": timed.ms,
        "output_s": seconds,
        "more_host_mib": after[0] - before[0],
        "more_gpu_mib": after[1] - before[1],
    }


def main(out: Path) -> None:
    for mib in (0, 1024):
        ways = grid(way=["fp32", "bf16", "wrong_row"], mib=[mib])
        began = time.perf_counter()
        sweep = Sweep(product, ways, baseline={"way": "fp32"}, minimize="ms")
        run = sweep.run(out=out / str(mib), repeats=1, keep_contaminated=True)
        seconds, journal = time.perf_counter() - began, (run.path / "journal.jsonl").stat().st_size
        driver = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"{mib} MiB: {seconds:.1f} s, a journal of {journal:,} bytes, a driver of {driver:.0f} MiB")
        for row in run.rows():
            names = ("way", "status", "output_s", "more_host_mib", "more_gpu_mib", "error")
            print("  ", *(f"{name}={row[name]}" for name in names))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
