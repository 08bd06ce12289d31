"""A real sweep, as `show` and `logs` see it from another process: running, killed, and resumed."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from orchestrator import load
from orchestrator.cli.main import main
from orchestrator.store import running
from orchestrator.store.folder import Folder
from tests.kit import eventually, just_killed, with_mark, write_sweep

pytestmark = pytest.mark.slow
# The first trial of the third round waits for as long as there is a file called hold.
BODY = """
    def work(n: int):
        here = Path(__file__).parent
        print("n is", n, "and the key is", os.environ["A_SECRET"], flush=True)
        with open(here / "ran", "a") as file:
            print(n, file=file)
        ran = len((here / "ran").read_text().split())
        time.sleep(0.2)
        while ran > 4 and (here / "hold").exists():
            measure.progress("holding")
            time.sleep(1)
        return {"ms": n + ran / 1e4}
    sweep = Sweep(task(seconds=5)(work), grid(n=[1, 2]), baseline={"n": 1}, minimize="ms")
"""
RAYSWEEP = [sys.executable, "-m", "orchestrator"]


def read_until(stream, words):
    seen = b""
    while words not in seen:
        chunk = os.read(stream, 4096)
        assert chunk, seen
        seen += chunk
    return seen.decode(errors="replace")


def test_a_sweep_is_watched_while_it_runs_is_killed_and_resumes(tmp_path, capsys):
    folder, mark = Folder(tmp_path / "run"), str(tmp_path)
    sweep = [
        "run",
        write_sweep(tmp_path, BODY),
        "--repeats",
        "6",
        "--max-parallel",
        "1",
        "--out",
        folder.path,
    ]
    env = with_mark(mark) | {"A_SECRET": "hunter2hunter2", "TERM": "xterm", "CUDA_VISIBLE_DEVICES": ""}
    (tmp_path / "hold").touch()

    def printed(*arguments, status=0):
        assert main([arguments[0], str(folder.path), *arguments[1:]]) == status
        return "".join(capsys.readouterr())

    def held(since=0.0):
        snapshot = running.read(folder)
        is_held = snapshot and snapshot.done == 4 and snapshot.taken > since and snapshot.trials
        return is_held and snapshot.trials[0].said and snapshot.trials[0]

    with ExitStack() as stack:

        def start(*arguments, stdout=subprocess.PIPE):
            process = subprocess.Popen(
                [*RAYSWEEP, *arguments], stdout=stdout, stderr=subprocess.PIPE, env=env
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        driver = start(*sweep)
        eventually(folder.running.exists)
        assert printed("show").startswith("Starting.")
        name = eventually(held, 90).name
        shown = printed("show")
        assert re.search(r"Running: 4/12 trials, about 0:00:\d\d left\.", shown)
        assert re.search(rf"{name}, repeat 2, on {socket.gethostname()} .*, for 0:00:\d\d: holding", shown)
        assert re.search(r"\nProvisional: .*Provisional verdicts: 1 (slower|unclear)\.\n$", shown, re.DOTALL)
        assert "These results are provisional. Running: 4/12" in printed("show", "--format", "json")
        log = printed("logs", name)
        assert re.findall(r"==> repeat (\d): (\w+)", log) == [("0", "ok"), ("1", "ok"), ("2", "running")]
        assert log.count(f"n is {name[-1]} and the key is {'*' * 14}\n") == 3
        assert "hunter2" not in folder.running.read_text()
        eight_trials_s = 2 * sum(load(folder.path).trials["trial__wall_s"].to_pylist())
        eventually(lambda: running.read(folder).seconds_left < eight_trials_s - 0.1)  # it counts down

        ours, theirs = pty.openpty()
        stack.callback(os.close, ours)
        watcher = start("show", folder.path, "--watch", stdout=theirs)
        os.close(theirs)
        assert "4/12 trials" in read_until(ours, b"speedup")
        watcher.send_signal(signal.SIGINT)
        read_until(ours, b"\x1b[?1049l")  # the screen is given back
        assert (watcher.communicate()[1], watcher.returncode, driver.poll()) == (b"", 130, None)

        with just_killed(driver, mark):
            shown = printed("show", "--watch", status=1)
            assert "Not running: its driver on" in shown
            assert "holding" not in shown
            assert "running when the sweep was last seen" in printed("logs", name, "--repeat", "2")

        resumed, driver = time.time(), start(*sweep)
        eventually(lambda: held(resumed), 90)
        watcher = start("show", folder.path, "--watch")
        assert "Running: 4/12 trials" in read_until(watcher.stdout.fileno(), b"verdicts")
        (tmp_path / "hold").unlink()
        rest = watcher.communicate()[0].decode()
        assert (watcher.returncode, "\x1b" in rest) == (0, False)
        assert rest.endswith(printed("show"))
        assert "rovisional" not in printed("show")
        assert b"Waiting" not in driver.communicate()[1]
        assert not folder.running.exists()
