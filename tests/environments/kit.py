"""A small repository to sweep."""

import subprocess
import textwrap
import zipfile
from contextlib import closing

from orchestrator.cli.run import load_sweep
from orchestrator.slot.events import Finished
from tests.kit import Bench


class Repo:
    def __init__(self, path):
        self.path = path
        if not path.exists():
            path.mkdir()
            self.git("init", "-b", "main")

    def git(self, *arguments):
        who = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "protocol.file.allow=always",
        ]
        done = subprocess.run(
            ["git", *who, *arguments], cwd=self.path, check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))

    def commit(self, subject, files):
        """Commit these files, and return the commit's value on the axis."""
        self.write(files)
        self.git("add", "--all", "--", *files)
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:12]

    def contents(self):
        files = (file for file in self.path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        return {file: file.read_bytes() for file in files}


def finished(file, **options):
    """Run each config of a sweep file once, without Ray."""
    with closing(Bench(load_sweep(file), **options)) as bench:
        return [event for event in bench.run() if isinstance(event, Finished)]


def values(file, metric="value", **options):
    trials = [event.trial for event in finished(file, **options)]
    return [trial.error or trial.metrics[metric] for trial in trials]


def wheel(folder, version):
    """Write a release of the package `gadget`."""
    info = f"gadget-{version}.dist-info"
    with zipfile.ZipFile(folder / f"gadget-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr("gadget.py", f"VERSION = {version!r}\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: gadget\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
