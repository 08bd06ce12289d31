"""SIGTERM and SIGHUP, as schedulers and terminals send them."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks.local_cluster import LocalCluster
from orchestrator.driver.interruption import Interruption
from tests.kit import eventually, is_running, marked, with_mark

# After the first trial it waits for SIGTERM, and then reports and exits 0, as a trainer does.
SCRIPT = """
trap 'echo "{\\"whole\\": 0}"; exit 0' TERM
if [ -e ran ]; then echo $$ >pid; mv pid waiting; sleep 600 & wait; sleep 1; fi
touch ran
echo '{"whole": 1}'
"""
COMMAND = ["cmd", "bash work.sh {n}", "n=0,1,2", "--repeats=1", "--max-parallel=1", "--out=run"]


def test_a_deferred_signal_is_raised_once_and_afterwards():
    before, steps = signal.getsignal(signal.SIGTERM), []
    with Interruption() as interruption:
        with pytest.raises(KeyboardInterrupt), interruption.deferred():
            signal.raise_signal(signal.SIGHUP)
            steps.append(interruption.terminating_signal)
        for number in (signal.SIGHUP, signal.SIGTERM):  # the tables are being written
            signal.raise_signal(number)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert (steps, signal.getsignal(signal.SIGTERM)) == (["SIGHUP"], before)


def test_under_nohup_a_hangup_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Interruption() as interruption:
            signal.raise_signal(signal.SIGHUP)
            assert not interruption.is_set()
    finally:
        signal.signal(signal.SIGHUP, before)


def start(folder, env, prefix=(), **how):
    """Start a sweep, and wait until one trial is in the journal and the other is waiting."""
    (folder / "work.sh").write_text(SCRIPT)
    command = [*prefix, sys.executable, "-m", "orchestrator", *COMMAND]
    driver = subprocess.Popen(command, cwd=folder, env=env, **how)
    eventually((folder / "waiting").exists, 120)
    return driver


def counted(folder):
    assert (folder / "run" / "report.html").exists()
    rows = pq.read_table(folder / "run" / "trials.parquet").to_pylist()
    return [(row["status"], row["whole"]) for row in rows if not row["trial__excluded"]]


def terminate(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def end_node(head):
    (raylet,) = [child for child in psutil.Process(head.pid).children() if child.name() == "raylet"]
    raylet.terminate()
    eventually(lambda: not is_running(raylet.pid))


@pytest.mark.slow
def test_a_trial_that_gets_sigterm_before_the_driver_does_not_count(tmp_path):
    driver = start(tmp_path, with_mark(str(tmp_path)), stderr=subprocess.PIPE, text=True)
    time.sleep(1.5)
    everyone = marked(str(tmp_path))
    journal = tmp_path / "run" / "journal.jsonl"
    os.kill(int((tmp_path / "waiting").read_text()), signal.SIGTERM)
    eventually(lambda: journal.read_text().count('"whole"') == 2)
    terminate(everyone)
    assert driver.communicate(timeout=30)[1].endswith("the same command resumes.\n")
    assert (driver.returncode, counted(tmp_path)) == (130, [("ok", 1)])
    eventually(lambda: not marked(str(tmp_path)))


@pytest.mark.slow
def test_a_closed_terminal_keeps_the_finished_trial(tmp_path):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    driver = start(tmp_path, with_mark(str(tmp_path)), ["setsid", "--ctty"], **streams)
    os.close(theirs)
    os.close(ours)
    assert (driver.wait(30), counted(tmp_path)) == (130, [("ok", 1)])
    eventually(lambda: not marked(str(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("node_first", [False, True])
def test_sigterm_that_ends_a_joined_cluster_too(node_first, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSWEEP_TEST_MARK", str(tmp_path))
    with LocalCluster() as cluster:
        head = cluster.head(gpus=0, cpus=1)
        # It is forwarded, and makes the settings too large for one part.
        large = {"HF_HUB_PADDING": "x" * 120_000}
        driver = start(tmp_path, os.environ | cluster.env | large)
        time.sleep(1.5)
        everyone = [process for process in marked(str(tmp_path)) if process.pid != os.getpid()]
        if node_first:  # the head is still there to tell the driver that its node's objects are lost
            end_node(head)
            time.sleep(0.5)
        terminate(everyone)
        assert (driver.wait(30), counted(tmp_path)) == (130, [("ok", 1)])


@pytest.mark.slow
def test_the_sweep_stops_with_its_results_if_only_its_node_ends(tmp_path):
    with LocalCluster() as cluster:
        head = cluster.head(gpus=0, cpus=1)
        driver = start(tmp_path, os.environ | cluster.env, stderr=subprocess.PIPE, text=True)
        time.sleep(1.5)
        end_node(head)
        assert "raysweep: Ray has ended on this machine." in driver.communicate(timeout=60)[1]
        assert (driver.returncode, counted(tmp_path)) == (1, [("ok", 1)])
