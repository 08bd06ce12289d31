"""How long examples/kernels takes for ten candidates and one shape, and after one of them is edited.

    python benchmarks/kernel_loop.py OUT

A first run fills the compiler caches. The manual's times were taken with `flops=` and `bytes=` added to the
example, and with no report drawn.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

EXAMPLE = Path(__file__).parents[1] / "examples" / "kernels"
TARGET_S = 60


def judged(folder: Path, out: Path, title: str, *flags: str) -> float:
    """Run the example, print what it found, and return the seconds that it took."""
    command = [
        sys.executable,
        str(folder / "judge.py"),
        "shape=4096x1024",
        "--out",
        str(out),
        "--format",
        "json",
        *flags,
    ]
    began = time.time()
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    seconds = time.time() - began
    trials = [
        t
        for t in pq.read_table(out / "trials.parquet").to_pylist()
        if t["trial__started"].timestamp() > began
    ]
    in_trials, candidates = sum(t["trial__wall_s"] for t in trials), {t["candidate"] for t in trials}
    print(f"{title}: {seconds:.1f} s, {in_trials:.1f} s in {len(trials)} trials of {len(candidates)} files")
    for row in rows:
        print("  ", *(row[name] for name in ("candidate", "status", "repeats", "verdict")), row["speedup"])
    return seconds


def main(out: Path) -> int:
    folder = Path(shutil.copytree(EXAMPLE, out / "kernels"))
    candidates = folder / "candidates"
    triton = (candidates / "triton_rows.py").read_text()
    for warps in (1, 2, 4, 16, 32):
        (candidates / f"warps_{warps}.py").write_text(triton.replace("WARPS = 8", f"WARPS = {warps}"))
    (candidates / "divides.py").write_text(triton.replace("tl.rsqrt(", "1 / tl.sqrt("))
    shutil.copy(folder / "reference.py", candidates / "unchanged.py")
    judged(folder, out / "first", "filling the caches", "--repeats", "1")
    seconds = judged(folder, out / "run", "ten candidates")
    (candidates / "warps_1.py").write_text(triton.replace("WARPS = 8", "WARPS = 2"))
    judged(folder, out / "run", "one edited")
    return int(seconds > TARGET_S)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
