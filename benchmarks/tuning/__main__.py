"""How soon raysweep finds a Triton kernel's best config, beside `triton.autotune`.

    python -m benchmarks.tuning OUT [WORK[:RUNS[:SECONDS]] ...]

The work is `few`, `one-shape`, `four-shapes` and `planted`; by default all, with 5 runs each.

Both tools are timed as whole commands, each with an empty Triton cache. The peer tunes at most 100 random
configs, none with a planted fault, and that part of its time is scaled to all. It uses one core, so its
commands run at once, before raysweep's. `few` runs `--best` on 48 configs, and should take no longer than the
peer. The others run `--tune` for SECONDS, or else for as long as ends within a tenth of the peer's time.
Their winners should be within 5% of the best in 4 runs of 5, by the geometric mean over the shapes. The best
is found afterwards, by timing every config with Triton's `do_bench`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.tuning.work import WORK, Knobs
from orchestrator import load

OVERRUN, CLOSE, MOST_RUNS = 1.1, 1.05, 0.8
CACHES, TRUTH = "triton", "truth"  # folders, one inside the other


def python(*words: str, cache: Path, given: object = None) -> tuple[str, float]:
    """Run a module with this cache of Triton's, and return the last line that it printed and its seconds."""
    env, began = os.environ | {"TRITON_CACHE_DIR": str(cache)}, time.monotonic()
    command = [sys.executable, "-m", *words]
    done = subprocess.run(command, env=env, input=json.dumps(given), stdout=subprocess.PIPE, text=True)
    seconds = time.monotonic() - began
    if done.returncode:
        sys.exit(f"{done.stdout}\n{' '.join(words)} exited with {done.returncode}")
    return done.stdout.splitlines()[-1], seconds


def cold_python(caches: Path, *words: str) -> tuple[str, float]:
    """Run a module with an empty cache. What it compiles need not be compiled again for the truth."""
    (caches / TRUTH).mkdir(parents=True, exist_ok=True)
    own = Path(tempfile.mkdtemp(dir=caches))
    result = python(*words, cache=own)
    for entry in own.iterdir():
        with suppress(FileExistsError):
            (caches / TRUTH / entry.name).symlink_to(entry)
    return result


def peer_seconds(out: Path, name: str) -> float:
    printed, seconds = cold_python(out / CACHES, "benchmarks.tuning.with_triton", "peer", name)
    peer = json.loads(printed)
    scaled = seconds + peer["tuning_s"] * (1 / peer["share"] - 1)
    print(
        f"{name}: triton.autotune takes {scaled:.0f} s, from {seconds:.0f} s for {peer['share']:.0%} of it",
        flush=True,
    )
    return float(scaled)


def tuned(name: str, out: Path, *flags: str) -> tuple[dict[str, Knobs], float]:
    """Run raysweep, and return each shape's winner and the seconds."""
    work = WORK[name]
    _, seconds = cold_python(
        out.parent / CACHES, "orchestrator", "run", *work.arguments(), "--out", str(out), *flags
    )
    run, axes = load(out), work.sweep.KNOBS.axes()
    winners = {row["shape"]: {axis: row[axis] for axis in axes} for row in run.winners()}
    print(f"  raysweep {' '.join(flags)}: {seconds:.1f} s, {len(run.trials)} trials, {winners}", flush=True)
    if len(winners) < len(work.shapes) or not all(map(work.is_sound, winners.values())):
        sys.exit("a shape has no winner, or one with a planted fault")
    return winners, seconds


def meets_targets(out: Path, peer_s: float, name: str, runs: int = 5, seconds: int | None = None) -> bool:
    is_search = name != "few"
    allowed = peer_s / (10 if is_search else 1)
    flags = ["--tune", f"{seconds or allowed / OVERRUN:.0f}"] if is_search else ["--best"]
    print(name, flush=True)
    results = [
        tuned(name, out / f"{name}-{seed}", *flags, *["--seed", str(seed)] * is_search)
        for seed in range(runs)
    ]
    chosen = {shape: [winners[shape] for winners, _ in results] for shape in WORK[name].shapes}
    cache = out / CACHES / TRUTH
    printed, _ = python("benchmarks.tuning.with_triton", "truth", name, cache=cache, given=chosen)
    ratios = list(map(geometric_mean, zip(*json.loads(printed).values(), strict=True)))
    slowest, close = max(took for _, took in results), sum(ratio <= CLOSE for ratio in ratios)
    print(f"  at most {slowest:.1f} s (target: {allowed:.1f})")
    print(f"  the winners take {', '.join(f'{ratio:.3f}' for ratio in ratios)} times the best", flush=True)
    return slowest <= allowed and close >= math.ceil(MOST_RUNS * runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("work", nargs="*", default=list(WORK))
    given = parser.parse_args()
    asked = {name: list(map(int, numbers)) for name, *numbers in (one.split(":") for one in given.work)}
    if unknown := asked.keys() - WORK.keys():
        parser.error(f"there is no work named {min(unknown)}")
    out = given.out.resolve()
    with ThreadPoolExecutor(len(asked)) as threads:
        peers = dict(zip(asked, threads.map(partial(peer_seconds, out), asked), strict=True))
    met = [meets_targets(out, peers[name], name, *asked[name]) for name in asked]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
