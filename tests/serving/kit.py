"""The scripted server, and traces to send it."""

import json
import random
import subprocess
import sys
from urllib.request import urlopen

from orchestrator.measure.recorder import recorder
from orchestrator.model.constraint import parse
from orchestrator.subjects.served.load.run import run_load
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.target import Target, local_url
from tests.kit import ROOT


class Scripted:
    def __init__(self, flags):
        command = [sys.executable, ROOT / "tests/serving/scripted_server.py", "--port", "0", *flags.split()]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.port = int(self.process.stdout.readline().split()[-1])
        self.url = local_url(self.port)

    def run(self, require=None, seed=1, reset=None, target=None, **keys):
        """Run a load. What it has recorded is in `series` and `warnings` afterwards."""
        recorder.series.clear()
        recorder.warnings.clear()
        load = Load(**{"output_tokens": 4, "requests": 12} | keys).filled({})
        try:
            return run_load(
                load, Target(self.url, **target or {}), seed, require and parse(require, True), reset
            )
        finally:
            self.series = {samples["name"]: samples["values"] for samples in recorder.samples()}
            self.warnings = "; ".join(recorder.warnings)
            recorder.series.clear()
            recorder.warnings.clear()

    def seen(self):
        with urlopen(f"http://127.0.0.1:{self.port}/seen") as reply:
            return json.load(reply)

    def prompts(self):
        bodies = [request["body"] for request in self.seen()]
        return [body.get("prompt") or body["messages"][0]["content"] for body in bodies]


def made_up_trace(folder, count, block=16, gap_ms=5, seed=0):
    """Write a trace of conversations that all begin with one block, and grow by up to four at a turn."""
    rng, fresh, talks, lines = random.Random(seed), iter(range(1, 10**9)), [], []
    for number in range(count):
        blocks = talks.pop(rng.randrange(len(talks))) if talks and rng.random() < 0.6 else [0]
        blocks = [*blocks, *(next(fresh) for _ in range(rng.randint(2, 4)))]
        talks = [*talks[-5:], blocks[:-1]] if len(blocks) < 16 else talks
        lengths = {
            "input_length": block * len(blocks) - rng.randrange(block),
            "output_length": 1 + number % 5,
        }
        lines.append({"timestamp": gap_ms * (number + rng.random()), **lengths, "hash_ids": blocks})
    (folder / "trace.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "trace.jsonl"
