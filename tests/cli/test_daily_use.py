import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from orchestrator import Sweep, grid
from orchestrator.cli.main import COMMANDS
from tests.kit import folder_with, raysweep, write_sweep


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_heavy(command):
    done = raysweep(*command.split(), "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout[:6]) == (0, "usage:")
    assert "orchestrator.cli.main" in imported
    assert imported.isdisjoint({"ray", "numpy", "pyarrow", "scipy", "torch", "rich", "pydantic"})


def test_output_has_no_escape_codes_when_piped_or_with_no_color(tmp_path):
    sweep = Sweep(lambda n: {}, grid(n=[1, 2]), baseline={"n": 1}, minimize="ms")
    folder = folder_with(tmp_path / "run", sweep, lambda config, repeat: {"ms": config["n"] + repeat / 100})

    def on_a_terminal(**env):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "orchestrator", "show", folder]
        output = b""
        with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"} | env):
            os.close(theirs)
            with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
                while chunk := terminal.read(4096):
                    output += chunk
        return output.decode()

    assert "\x1b[" in on_a_terminal(NO_COLOR="")
    for text in (on_a_terminal(NO_COLOR="1"), raysweep("show", folder).stdout):
        assert "slower" in text
        assert "\x1b" not in text


def test_debug_stops_at_a_breakpoint_in_this_process(tmp_path):
    body = """
        @task(env=lambda c: {"MODE": c["n"]})
        def work(n: int):
            breakpoint()
            return {"ms": measure.time(lambda: None), "ray": "ray" in sys.modules}
        sweep = Sweep(work, grid(n=[1, 2]))
    """
    script = "p ('seen', n, os.environ['MODE'], os.getppid())\ncontinue\n"
    done = raysweep("run", write_sweep(tmp_path, body), "n=7", "--debug", input=script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"('seen', 7, '7', {os.getpid()})" in done.stdout
    assert "ray = False" in done.stdout
    assert not (tmp_path / "runs").exists()


def test_debug_leaves_an_exception_to_the_debugger(tmp_path):
    file = write_sweep(tmp_path, "def work(): return 1 / 0\nsweep = Sweep(work, grid())")
    assert "in work\n" in raysweep("run", file, "--debug").stderr
