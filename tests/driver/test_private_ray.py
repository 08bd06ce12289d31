"""The command, with the Ray that it starts by itself."""

import ipaddress
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from orchestrator import load
from tests.kit import eventually, just_killed, marked, raysweep, with_mark, write_sweep

pytestmark = pytest.mark.slow

# Lines that come and go with the host's load.
PROGRESS = re.compile(
    r"\d+/\d+ trials(, (about|at least) [\d:]+ left)?"
    r"|A trial warned: .*(core|nice).*"
)
BODY = """
    def work(n: int):
        here = Path(__file__).parent
        if n == 3 and (here / "hold").exists():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            (here / "holding").touch()
            time.sleep(600)
        with open(here / "ran", "a") as file:
            print(n, file=file)
        return {"ms": n + 1}
    sweep = Sweep(task(cpus=len(os.sched_getaffinity(0)))(work), grid(n=range(5)), minimize="ms")
"""


def test_interrupt_then_kill_then_finish(tmp_path):
    command = [sys.executable, write_sweep(tmp_path, BODY, "resumed"), "--repeats", "1"]
    out, mark = tmp_path / "runs" / "resumed", str(tmp_path)
    (tmp_path / "hold").touch()
    how = {"cwd": tmp_path, "env": with_mark(mark), "text": True}

    def start():
        (tmp_path / "holding").unlink(missing_ok=True)
        driver = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True, **how)
        eventually((tmp_path / "holding").exists, 120)
        return driver

    driver = start()
    sockets = [c for process in marked(mark) for c in process.net_connections("inet")]
    addresses = {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN} | {
        c.raddr.ip for c in sockets if c.raddr
    }
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses), addresses
    folder = max(Path(os.environ["RAY_TMPDIR"]).glob("ray-*"), key=os.path.getmtime)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert "3 ok, 2 pending" in raysweep("show", out).stdout
    second = raysweep("run", *command[1:], cwd=tmp_path)
    assert (second.returncode, "another sweep is running" in second.stderr) == (2, True)

    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    assert "the same command resumes" in driver.communicate(timeout=60)[1]
    assert driver.returncode == 130
    eventually(lambda: not marked(mark))
    assert not folder.exists()
    assert pq.read_table(out / "trials.parquet").num_rows == 3

    with start() as driver, just_killed(driver, mark):
        assert driver.returncode == -signal.SIGKILL

    (tmp_path / "hold").unlink()
    with (out / "journal.jsonl").open("a") as journal:
        journal.write('{"trial":{"id":"torn')
    done = subprocess.run(command, capture_output=True, **how)
    assert done.returncode == 0
    assert f"Results: {out}\nReport: {out}/report.html\n\nNo clear winner" in done.stdout
    assert [line for line in done.stderr.splitlines() if not PROGRESS.fullmatch(line)][1:] == [
        "There is no GPU, so trials run on the CPU."
    ]
    assert Counter((tmp_path / "ran").read_text().split()) == Counter("01234")
    assert {row["trial__device"] for row in load(out).rows()} == {"cpu"}
    eventually(lambda: not marked(mark))


def test_a_sweep_that_needs_a_gpu_points_to_quick(tmp_path):
    file = write_sweep(
        tmp_path, "def work(): return {}\nsweep = Sweep(work, grid(), quick=grid(), needs_gpu=True)"
    )
    done = raysweep("run", file, cwd=tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, "--quick" in done.stderr) == (2, True)
    assert not (tmp_path / "runs").exists()
