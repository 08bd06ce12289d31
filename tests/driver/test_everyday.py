"""`ab` and `stop`, from the command line, a test and a notebook, each with the Ray that it starts."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from orchestrator import ab, load
from tests.kit import eventually, is_running, raysweep

pytestmark = pytest.mark.slow


def test_ab_answers_in_ten_lines_and_afresh_each_time(tmp_path):
    for _ in range(2):
        done = raysweep("ab", "sleep 0.01", "sleep 0.1", "--repeats", "4", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert len(done.stdout.splitlines()) <= 10
        assert "no GPU" not in done.stderr
        assert "slower than `sleep 0.01`" in done.stdout
    assert [load(folder).trials.num_rows for folder in tmp_path.glob("runs/*")] == [8, 8]


def test_stop_ends_a_sweep_with_its_report_and_leaves_nothing(tmp_path):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "orchestrator", "ab", "true", "sleep 0.3", "--repeats", "999"]
        env, out = os.environ | {"TMPDIR": scratch, "RAY_TMPDIR": scratch}, tmp_path / "run"
        with subprocess.Popen([*command, "--out", out], env=env, stderr=subprocess.PIPE, text=True) as driver:
            eventually(lambda: any(out.glob("logs/*")), 120)
            assert "running" in raysweep("show", tmp_path).stdout
            family = psutil.Process(driver.pid).children(recursive=True)
            assert raysweep("stop", out).returncode == 0
            assert (out / "report.html").exists()
            said = driver.communicate(timeout=60)[1]
        assert not [child.pid for child in family if is_running(child.pid)]
        assert not [path.name for path in Path(scratch).iterdir() if "locks" not in path.name]
    assert driver.returncode == 130
    assert "resumes" not in said
    assert "stopped" in raysweep("show", tmp_path).stdout


def slowly_sorted(values):
    time.sleep(0.02)
    return sorted(values)


def test_ab_times_functions_and_compares_what_they_return(tmp_path, capsys):
    run = ab(
        old=slowly_sorted,
        new=sorted,
        broken=lambda values: sorted(values)[1:],
        inputs=lambda: ([3, 1, 2],),
        max_seconds=0.1,
        repeats=4,
        out=tmp_path / "run",
    )
    old, new, broken = run.rows()
    assert (old["time_ms"] > 20, new["verdict"], broken["status"]) == (True, "faster", "wrong")
    assert "`new` is" in capsys.readouterr().out


def test_a_notebook_shows_the_run_that_ab_returns(tmp_path):
    cell = """
import time
from orchestrator import ab
def nap(seconds): time.sleep(seconds); return 1
ab(old=lambda: nap(0.02), new=lambda: nap(0.002), max_seconds=0.1, repeats=4)
"""
    manager, client = start_new_kernel(cwd=tmp_path)
    messages = []
    try:
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=200)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply
    (result,) = [one["content"]["data"] for one in messages if one["msg_type"] == "execute_result"]
    assert "faster than `old`" in result["text/html"]
    assert "<img" in result["text/html"]
    assert "may be wrong" not in result["text/html"]


def test_a_private_ray_has_no_agents_and_wants_its_token(tmp_path):
    command = [sys.executable, "-m", "orchestrator", "ab", "true", "sleep 0.3", "--repeats", "999"]
    with subprocess.Popen([*command, "--out", tmp_path / "run"]) as driver:
        try:
            eventually(lambda: any(tmp_path.glob("run/logs/*")), 120)
            family = [one.as_dict(["cmdline", "environ"]) for one in psutil.Process(driver.pid).children()]
            (raylet,) = [one for one in family if one["cmdline"] and one["cmdline"][0].endswith("/raylet")]
            (address,) = [
                word.partition("=")[2] for word in raylet["cmdline"] if word.startswith("--gcs-address")
            ]
            own = raylet["environ"]["RAY_AUTH_TOKEN"]
            assert [is_let_in(address, token) for token in (own, "0" * 64)] == [True, False]
            # The API server would ask cloud metadata addresses, and the agents cost seconds.
            assert not list(filter(is_server, psutil.Process(driver.pid).children(recursive=True)))
        finally:
            driver.terminate()


def is_let_in(address, token):
    script = (
        f"from ray._raylet import GcsClient; GcsClient(address={address!r}).get_all_node_info(timeout=60)"
    )
    env = os.environ | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_py_gcs_connect_timeout_s": "60",
    }
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert not done.returncode or "auth" in done.stderr.lower(), done.stderr
    return not done.returncode


def is_server(process):
    """Return whether this is one of the servers that Ray runs beside a raylet."""
    try:
        words = process.cmdline()[:3]
    except psutil.NoSuchProcess:  # a trial
        return False
    return any(word.endswith(("dashboard.py", "agent.py", "agent/main.py", "monitor.py")) for word in words)


def test_a_command_runs_without_pandas_and_a_program_keeps_it(tmp_path):
    script = """
import sys
from orchestrator.cli.main import main
status = main(None if sys.argv.pop() == "alone" else sys.argv[1:])
print(status, "pandas" in sys.modules)
import pandas  # as some releases of Tune do once they run
"""

    def last_line(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done.stdout.splitlines()[-1]

    assert last_line("cmd", "env N={n}", "n=1,2", "--repeats", "1", "--out", "run", "alone") == "0 False"
    assert not any("OPENBLAS_NUM_THREADS" in log.read_text() for log in tmp_path.glob("run/logs/*"))
    assert (tmp_path / "run" / "report.html").exists()
    assert last_line("show", "run", "alone") == "0 False"
    assert last_line("show", "run", "in a program") == "0 True"
