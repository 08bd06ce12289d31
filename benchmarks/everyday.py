"""Whole commands that a user waits for, beside hyperfine and an earlier checkout. It wants idle cores.

    python -m benchmarks.everyday [verdict] [overhead] [nothing] [warm] [show] [crowded] [--old CHECKOUT]

Each command includes its report, and its CPU time is that of every process that it starts. The manual has
medians, of ten rounds for the verdicts and of three to five for the rest.

Most of the time goes to imports. The driver and each of the two slots import Ray, Tune and pyarrow, and on a
running head the slots can start only once the driver has imported Tune. `show` needs pyarrow, pydantic and
SciPy.
"""

import argparse
import compileall
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.local_cluster import LocalCluster
from orchestrator import load
from orchestrator.trial.process_tree import adopt_orphans

ROOT = Path(__file__).resolve().parent.parent
RAYSWEEP = [sys.executable, "-m", "orchestrator"]
NOTHING = [*RAYSWEEP, "cmd", "true {n}", "n=1,2", "--repeats", "3"]
BUSY_LOOPS, AT_ONCE, CASES = 40, 4, 5_000
TWO_SWEEPS = """
import time
from orchestrator import Sweep, grid

def nothing(n: int): return {}

if __name__ == "__main__":
    for out in ("first", "second"):
        began = time.perf_counter()
        Sweep(nothing, grid(n=[1, 2])).run(out, repeats=3)
    print(time.perf_counter() - began)
"""
MANY_CASES = f"""
import json, random, sys
rows = [{{"name": f"op{{n}}", "ms": int(sys.argv[1]) * random.uniform(1, 1.02)}} for n in range({CASES})]
print(json.dumps(rows))
"""


class Used(NamedTuple):
    wall_s: float
    cpu_s: float  # of every process that the command started
    stdout: str
    folder: Path


class Bench:
    def __init__(self, root: str, rounds: int, old: Path | None) -> None:
        self.root, self.rounds, self.old = Path(root), rounds, old

    def run(self, command: Sequence[str | Path], checkout: Path = ROOT, **env: str) -> Used:
        """Run a command in a new folder."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        env = os.environ | {"PYTHONPATH": str(checkout), "RAY_ADDRESS": "local"} | env
        before, began = children_cpu_s(), time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        wall_s = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(done.stderr)
        reap_orphans()
        return Used(wall_s, children_cpu_s() - before, done.stdout, folder)

    def file(self, name: str, text: str) -> Path:
        Path(self.root, name).write_text(text)
        return Path(self.root, name)


def children_cpu_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def reap_orphans() -> None:
    """Wait for the processes that were killed with their parents, so that their CPU time counts."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue


def summary(runs: Sequence[Used]) -> str:
    walls = [one.wall_s for one in runs]
    cpu_s = median(one.cpu_s for one in runs)
    return f"{median(walls):.2f} s ({min(walls):.2f} to {max(walls):.2f}), {cpu_s:.2f} s of CPU"


def verdict(bench: Bench) -> None:
    """Two commands of about 10 ms that differ by 10%: one pair sleeps, and one computes."""
    small = bench.file("small", "x" * 2**23)
    size = int(2**23 * 0.01 / hyperfine_s(bench, f"md5sum {small}"))
    files = [bench.file(name, "x" * int(size * factor)) for name, factor in (("a", 1), ("b", 1.11))]
    for pair in (["sleep 0.009", "sleep 0.01"], [f"md5sum {file}" for file in files]):
        theirs = [bench.run(["hyperfine", *pair])]
        ours = [bench.run([*RAYSWEEP, "ab", *pair, "--out", "run"]) for _ in range(bench.rounds)]
        rows = [load(one.folder / "run").rows() for one in ours]
        verdicts = Counter(own[1]["verdict"] for own in rows)
        first_ms, ratio = (median(values) for values in zip(*map(time_and_ratio, rows), strict=True))
        print(f"{pair[0].split()[0]}, {first_ms:.1f} ms and {ratio:.3f}× that: {dict(verdicts)}")
        print(f"  repeats {[own[1]['repeats'] for own in rows]}")
        print(f"  raysweep ab {summary(ours)}\n  hyperfine {summary(theirs)}")
    print("Target: `slower` 9 times in 10, and no later than hyperfine.")


def time_and_ratio(rows: list[dict[str, float]]) -> tuple[float, float]:
    return 1e3 * rows[0]["wall_s"], rows[1]["wall_s"] / rows[0]["wall_s"]


def hyperfine_s(bench: Bench, line: str) -> float:
    done = bench.run(["hyperfine", "-N", "--runs=300", "--export-json", "times.json", line])
    return float(json.loads((done.folder / "times.json").read_text())["results"][0]["mean"])


def overhead(bench: Bench) -> None:
    lines = ["sleep 0.0003", "true"]
    rows = load(bench.run([*RAYSWEEP, "ab", *lines, "--out", "run"]).folder / "run").rows()
    for line, row in zip(lines, rows, strict=True):
        theirs = 1e3 * hyperfine_s(bench, line)
        print(f"{line}: {1e3 * row['wall_s']:.2f} ms, and by hyperfine -N {theirs:.2f} ms (target: ±0.3 ms)")


def nothing(bench: Bench) -> None:
    checkouts = list(filter(None, [ROOT, bench.old]))
    rounds = [[bench.run(NOTHING, checkout) for checkout in checkouts] for _ in range(bench.rounds)]
    for checkout, runs in zip(checkouts, zip(*rounds, strict=True), strict=True):
        print(f"Six trials that do nothing, in {checkout}: {summary(runs)}")
    print("Target: half of a22f50e's wall time and CPU time.")


def warm(bench: Bench) -> None:
    with LocalCluster() as cluster:
        cluster.head(gpus=0, cpus=len(os.sched_getaffinity(0)))
        time.sleep(5)  # its agents are still starting
        env = cluster.env | {"RAY_ADDRESS": cluster.address}
        runs = [bench.run(NOTHING, ROOT, **env) for _ in range(bench.rounds)]
    print(f"Six trials on a running head: {summary(runs)} outside Ray (target 3 s)")
    script = bench.file("two_sweeps.py", TWO_SWEEPS)
    seconds = [float(bench.run([sys.executable, script]).stdout) for _ in range(bench.rounds)]
    print(f"A second sweep in one process: {median(seconds):.2f} s (target 3 s)")


def show(bench: Bench) -> None:
    line = f"{sys.executable} {bench.file('cases.py', MANY_CASES)} {{n}}"
    flags = ["--results", "stdout", "--results-key", "name", "--minimize", "ms", "--baseline", "n=1"]
    large = [*RAYSWEEP, "cmd", line, "n=1,2", *flags, "--repeats", "4"]
    for name, command, target_s in (("a small run", NOTHING, 0.7), (f"{CASES:,} cases", large, 4)):
        for checkout in filter(None, [ROOT, bench.old]):
            folder = bench.run([*command, "--out", "run"], checkout).folder / "run"
            runs = [bench.run([*RAYSWEEP, "show", folder], checkout) for _ in range(bench.rounds)]
            print(f"show of {name}, in {checkout}: {summary(runs)} (target {target_s} s)", flush=True)


def crowded(bench: Bench) -> None:
    """The loops and the sweeps compete at the lowest priority. That cannot be undone, so it comes last."""
    os.nice(19)

    def sweep(number: int) -> str:
        command, began = [*NOTHING, "--out", f"{bench.root}/crowded-{number}"], time.perf_counter()
        env = os.environ | {"RAY_ADDRESS": "local"}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        outcome = f"FAILED: {done.stderr}" if done.returncode else "finished"
        retried = ", at the second try" * ("trying once more" in done.stderr)
        return f"{outcome} after {time.perf_counter() - began:.0f} s{retried}"

    with ExitStack() as stack:
        for _ in range(BUSY_LOOPS):
            loop = stack.enter_context(subprocess.Popen(["/bin/sh", "-c", "while :; do :; done"]))
            stack.callback(loop.kill)
        for line in stack.enter_context(ThreadPoolExecutor(AT_ONCE)).map(sweep, range(bench.rounds)):
            print(f"Beside {BUSY_LOOPS} busy loops: {line}", flush=True)


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part for part in (verdict, overhead, nothing, warm, show, crowded)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--old", type=Path, help="a checkout of the release to compare with")
    given = parser.parse_args()
    adopt_orphans()
    for checkout in filter(None, [ROOT, given.old]):  # as an installer does
        compileall.compile_dir(checkout / "orchestrator", quiet=1)
    with tempfile.TemporaryDirectory() as root:
        for name in sorted(given.parts, key=list(PARTS).index):
            PARTS[name](Bench(root, given.rounds, given.old and given.old.resolve()))


if __name__ == "__main__":
    main()
