"""Whether any false winner is `faster`, and whether any honest kernel is `wrong`.

    python -m benchmarks.kernel_judge OUT [false] [honest]

The 20 kinds of false winner make 42 configs, with three repeats each. The 30 honest kernels are 12 in torch,
4 under `torch.compile`, 9 in Triton and 5 in CuPy. Among them are 8 that work in place, 6 with atomics, 4
that tune themselves and 2 that replay a graph. Each is checked in both modes of `measure.time`. The tests run
those that a CPU can show.
"""

import sys
import time
from pathlib import Path

from benchmarks.kernel_judge.sweeps import cheating_sweep, honest_sweep
from orchestrator.slot import gpus


def main(out: Path, parts: list[str]) -> int:
    on_gpu, missed = bool(gpus.visible_ids()), 0
    for part in parts or ["false", "honest"]:
        began = time.perf_counter()
        if part == "false":
            run = cheating_sweep(on_gpu).run(out=out / part, repeats=3, timeout=15)
        else:
            run = honest_sweep(on_gpu).run(out=out / part, repeats=1)
        rows = [row for row in run.rows() if row["kernel"] != "reference"]
        for row in rows:
            names = ("problem", "kernel", "mode", "status", "verdict")
            words = [row[name] for name in names if row.get(name)]
            print(*words, f"{row['speedup'] or 0:.2f}×", (row["error"] or row["output__note"] or "")[:150])
        if part == "false":
            bad = [row for row in rows if row["verdict"] == "faster"]
        else:
            bad = [row for row in rows if row["status"] != "ok" or not row["output__checked"]]
        print(f"{part}: {len(bad)} of {len(rows)} misjudged, in {time.perf_counter() - began:.0f} s")
        missed += len(bad)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
