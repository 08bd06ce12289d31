import json
import subprocess
import sys
from urllib.request import urlopen

import pytest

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


@pytest.fixture
def server():
    """Starts a scripted server with the given flags."""
    started = []

    def start(flags=""):
        started.append(Scripted(flags))
        return started[-1]

    yield start
    for one in started:
        one.process.kill()
        one.process.communicate()
