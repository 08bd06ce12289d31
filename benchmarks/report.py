"""How long a report of 10,000 configs takes to build, and how it responds in Chromium.

python benchmarks/report.py [--keep DIR]

The trials are simulated, since only their number and shape matter here: 3 repeats of each config, with 12
metrics and 20 timing samples each.
"""

import argparse
import math
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from orchestrator import Sweep, grid
from orchestrator.driver.job import expand
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.store import schema, tables
from orchestrator.store.folder import Folder

REPEATS, BUILDS = 3, 3
SIZES = [2**power for power in range(10)]


def task(model: str, method: str, batch: int, length: int) -> dict[str, float]:
    raise NotImplementedError("the trials are simulated")


def simulate(folder: Folder) -> None:
    names = {axis: [f"{axis}{number}" for number in range(10)] for axis in ("model", "method")}
    configs = grid(**names, batch=SIZES, length=SIZES)
    sweep = Sweep(task, configs, baseline={"method": "method0"}, maximize="tokens_per_s")
    plan, draw = expand(sweep, Options.checked(repeats=REPEATS), "large"), random.Random(0)
    state = RunState(plan)
    for key, config in plan.configs.items():
        tokens = config["batch"] * config["length"]
        speed, memory = math.sqrt(tokens) * draw.uniform(0.5, 2), 1 + tokens / 2000 * draw.uniform(0.5, 1)
        for repeat in range(REPEATS):
            trial = Trial(f"{key}-{repeat}", key, config, repeat, str(repeat), Status.OK)
            if memory > 80:
                trial = replace(trial, status=Status.OOM, error="out of memory")
            else:
                metrics = {"tokens_per_s": speed * draw.gauss(1, 0.002), "memory_gb": memory}
                metrics |= {f"metric{number}": draw.gauss(10, 1) for number in range(10)}
                timings = [draw.gauss(10, 1) for _ in range(20)]
                samples = [{"name": "time", "clock": "host", "values": timings}]
                trial = replace(trial, metrics=metrics, samples=samples)
            state.add(trial)
    folder.path.mkdir(parents=True)
    folder.write_plan(plan)
    lines = [schema.dump(schema.JournalLine(trial=trial)) + b"\n" for trial in state.history.trials.values()]
    folder.journal.write_bytes(b"".join(lines))
    tables.write(folder, tables.build(state))


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def build(folder: Folder, what: str) -> None:
    command = [sys.executable, "-m", "orchestrator", "report", str(folder.path)]
    times = [seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(BUILDS)]
    print(f"{what}: median {median(times):.1f} s, slowest {max(times):.1f} s")


def browse(report: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        began = time.perf_counter()
        page.goto(report.as_uri())
        for what, selector in (("first plot", "figure[data-drawn]"), ("all plots", "body[data-ready]")):
            page.wait_for_selector(selector)
            print(f"{what} drawn: {time.perf_counter() - began:.1f} s after opening")

        def next_picture() -> None:
            page.click("figure [data-step='1']")
            page.wait_for_selector("figure[data-drawn='1']")

        actions = {
            "sort": lambda: page.click("#table th:has-text('speedup') button"),
            "filter": lambda: page.fill("#table [type=search]", "method3 speedup>1.5"),
            "next picture": next_picture,
        }
        for what, action in actions.items():
            print(f"{what}: {seconds(action):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="DIR", help="make the run folder here, and leave it")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(parser.parse_args().keep or Path(scratch, "run"))
        simulate(folder)
        build(folder, "raysweep report")
        print(f"report.html: {folder.report.stat().st_size / 1e6:.1f} MB")
        browse(folder.report)
        (folder.path / "results.parquet").unlink()
        build(folder, "raysweep report, from the journal of a running sweep")


if __name__ == "__main__":
    main()
