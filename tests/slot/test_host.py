"""What a trial is told about its host, and how many threads it gets."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from orchestrator.slot import host, topology
from orchestrator.slot.cores import Pinning
from orchestrator.slot.host import HostWatch, LoadHistory, Stretch
from tests.kit import command_sweep, on_a_slot, sweep_of

BUSY = "other work kept its CPU cores busy"


def trials_of(tmp_path, body, **how):
    return [event.trial for event in on_a_slot(sweep_of(tmp_path, body), **how)]


def warnings_of(trial):
    return "; ".join(trial.warnings)


def test_a_busy_host_gets_a_warning(tmp_path, monkeypatch):
    cpu = min(os.sched_getaffinity(0))
    monkeypatch.setattr(topology, "usable_cpus", lambda: [cpu])
    with ExitStack() as stack:
        hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(hog.kill)
        os.sched_setaffinity(hog.pid, [cpu])
        (trial,) = trials_of(
            tmp_path, "def case(): return time.sleep(0.6) or {}\nsweep = Sweep(case, grid())"
        )
    assert BUSY in warnings_of(trial)


@pytest.mark.parametrize(
    ("pinning", "busy_s", "is_busy"),
    [
        (Pinning([0], [0, 1], exclusive=True), {0: 10, 1: 1, 2: 10}, False),
        (Pinning([0], [0, 1], exclusive=True), {0: 10, 1: 9}, True),
        (Pinning(None, [0, 1, 2, 3]), {0: 10, 1: 10}, False),
        (Pinning(None, [0, 1, 2, 3]), {0: 10, 1: 10, 2: 10, 3: 10}, True),
    ],
)
def test_only_other_work_on_the_trials_cpus_counts(tmp_path, monkeypatch, pinning, busy_s, is_busy):
    """The trial lasts ten seconds, and computes all that time."""
    now = [0]
    monkeypatch.setattr(topology, "PROC_STAT", tmp_path / "stat")
    monkeypatch.setattr(host, "monotonic", lambda: now[0])
    monkeypatch.setattr(host, "cpu_seconds", lambda pid: now[0])

    def write_stat(seconds):
        ticks = [seconds.get(cpu, 0) * os.sysconf("SC_CLK_TCK") for cpu in range(4)]
        lines = [f"cpu{cpu} {ticks[cpu]} 0 0 5000 0 0 0 0" for cpu in range(4)]
        topology.PROC_STAT.write_text("\n".join(["cpu  1 2 3 4", *lines, "ctxt 7"]))

    write_stat({})
    watch, history = HostWatch(1, pinning), LoadHistory()
    write_stat(busy_s)
    now[0] = 10
    history.add(watch.finish())
    assert history.is_busy() == is_busy


def test_short_trials_are_judged_together_and_a_quiet_host_clears_them():
    history, verdicts = LoadHistory(), []
    for stretch in [Stretch(0.2, 0.6)] * 3 + [Stretch(1, 0)]:
        history.add(stretch)
        verdicts.append(history.is_busy())
    assert verdicts == [False, False, True, False]


def test_the_trials_own_cpu_time_is_seen():
    before = host.cpu_seconds(os.getpid())
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"], check=True)
    assert host.cpu_seconds(os.getpid()) - before >= 0.15


def test_more_threads_than_cores_get_a_warning(tmp_path):
    body = """
        def case(threads: int, processes: int):
            spin = "import time\\nwhile time.process_time() < 0.3: pass"
            for child in [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(processes)]:
                child.wait()
            return {}
        sweep = Sweep(case, zipped(threads=[1, 2, 1], processes=[1, 0, 3]))
    """
    fits, asked, ran = map(warnings_of, trials_of(tmp_path, body))
    assert "--cpus" not in fits
    assert "it had 1 CPU core, fewer than its threads" in asked
    assert "it had 1 CPU core, and ran more threads" in ran


SHOW = "def case(): return {'omp': os.environ.get('OMP_NUM_THREADS')}\nsweep = Sweep(case, grid())"


@pytest.mark.parametrize(
    ("env", "seen"),
    [
        ({}, "2"),
        ({"OMP_NUM_THREADS": "3"}, "3"),
        ({"OMP_NUM_THREADS": "1"}, "1"),
        ({"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}, "2"),  # as `ray submit` leaves them
        ({"OMP_NUM_THREADS": "1", "RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}, "2"),  # and `ray job submit`
    ],
)
def test_the_users_thread_count_arrives_and_rays_does_not(tmp_path, monkeypatch, env, seen):
    monkeypatch.setattr(topology, "cpu_count", lambda: 8)
    monkeypatch.setattr(topology, "usable_cpus", list)
    monkeypatch.delenv("OMP_NUM_THREADS")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    (trial,) = trials_of(tmp_path, SHOW, threads=2)
    assert trial.metrics["omp"] == trial.columns["cpu__threads"] == seen


def test_more_openmp_threads_than_cores_get_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    (trial,) = trials_of(tmp_path, SHOW)
    assert "fewer than its OMP_NUM_THREADS" in warnings_of(trial)


@pytest.mark.parametrize(("exported", "seen"), [(None, "unset"), ("1", 1)])
def test_a_command_gets_only_the_users_thread_count(tmp_path, monkeypatch, exported, seen):
    monkeypatch.setenv("OMP_NUM_THREADS", exported) if exported else monkeypatch.delenv("OMP_NUM_THREADS")
    (tmp_path / "show.sh").write_text('echo "omp=${OMP_NUM_THREADS-unset}"')
    command = command_sweep(tmp_path, "sh show.sh", metrics={"omp": r"omp=(\w+)"})
    (event,) = on_a_slot(command)
    assert (event.trial.metrics["omp"], event.trial.columns["cpu__threads"]) == (seen, exported)
