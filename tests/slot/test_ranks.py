"""Trials with ranks on one node, in real processes and without Ray."""

import json
import socket
import sys
from contextlib import closing
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cli.run import load_sweep
from orchestrator.measure.team import Connection, Meeting
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.results.config_result import NoteCode
from orchestrator.results.summary import config_results
from orchestrator.slot import topology
from orchestrator.slot.events import Finished
from orchestrator.slot.ranks import straggler
from orchestrator.trial.hub import Hub
from tests.kit import Bench, is_running, sweep_of

CASES = """
@task(ranks=3)
def work(case: str):
    rank = int(os.environ["RANK"])
    print("hello from", rank, end="")
    if case == "plain":
        measure.record("own", rank)
        measure.output([rank])
        measure.artifact("a.txt").write_text(str(rank))
        names = ("WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR")
        return None if rank else {name: os.environ[name] for name in names}
    if case == "timed":
        calls = []
        def call():
            calls.append(time.monotonic())
            time.sleep(0.03 if rank == 1 else 0.001)
        ms = measure.time(call, max_seconds=0.3)
        for moment in calls[1:]:
            measure.record("began", moment)
        return {"ms": ms}
    if case == "alone":
        return {"ms": measure.time(lambda: None)} if rank == 0 else {}
    if case == "killed once" and Path(__file__ + ".killed").exists():
        return {}
    if rank == 0 and case == "crash":
        raise RuntimeError("[gloo/transport/tcp/pair.cc:544] Connection closed by peer")
    if rank == 2 and case != "hang":
        time.sleep(0.1)
        Path(__file__ + ".killed").touch()
        if case == "memory":
            raise MemoryError("too large")
        os.kill(os.getpid(), signal.SIGSEGV if case == "crash" else signal.SIGKILL)
    stuck_here = time.sleep(600)
"""
GLOO = """
@task(ranks=2, preload=["torch.distributed"])
def work(case: str):
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1.0])
    dist.all_reduce(total)
    if case == "dies" and dist.get_rank() == 1:
        os._exit(5)
    def step():
        time.sleep(0.03 * dist.get_rank())
        dist.all_reduce(torch.ones(8))
    return {"total": total, "ms": measure.time(step, max_seconds=0.3)}
sweep = Sweep(work, grid(case=["late", "dies"]))
"""


def finished(sweep, ranks, cpus=None, **options):
    with closing(Bench(sweep, **options)) as bench:
        bench.reserved = Resources(0, cpus, ranks=ranks, layout=(ranks,))
        return [event for event in bench.run() if isinstance(event, Finished)]


def of_case(folder, case, **options):
    return finished(sweep_of(folder, f"{CASES}sweep = Sweep(work, grid(case=[{case!r}]))"), 3, **options)


def series(trial):
    return {one["name"]: one["values"] for one in trial.samples}


def test_the_metrics_are_rank_0s_and_the_rest_is_kept_for_each(tmp_path):
    [event] = of_case(tmp_path, "plain")
    trial, details = event.trial, json.loads(event.trial.columns["trial__rank_details"])
    assert list(trial.metrics.values()) == ["3", "0", "3", "0", "127.0.0.1"]
    assert series(trial) == {"own": [0], "own__rank1": [1], "own__rank2": [2]}
    assert event.artifacts == {"a.txt": b"0", "rank1/a.txt": b"1", "rank2/a.txt": b"2"}
    assert sorted(event.log.splitlines()) == [b"[rank %d] hello from %d" % (rank, rank) for rank in range(3)]
    assert [one["rank"] for one in details] == [0, 1, 2] and len({one["pid"] for one in details}) == 3
    assert all(one["host__memory_peak_gb"] > 0 for one in details)
    assert (trial.columns["trial__start"], trial.columns["trial__ranks"]) == ("fork", 3)


SHARDS = """
@task(ranks="n")
def work(n: int, kernel: str):
    rank = int(os.environ["RANK"])
    assert int(os.environ["WORLD_SIZE"]) == n
    shard = {"close": 1 + 1e-9, "off": 5.0, "nan": float("nan")}.get(kernel, 1.0) if rank == n - 1 else 1.0
    if kernel != "silent" or not rank:
        measure.output([rank + shard], rtol=1e-6)
    return {"ms": 1.0}
"""


def checked(sweep, ranks):
    """Run a block of the configs with so many ranks, and return the results."""
    with closing(Bench(sweep, repeats=1)) as bench:
        bench.reserved = Resources(0, None, ranks=ranks, layout=(ranks,))
        list(
            bench.run([key for key, config in bench.plan.configs.items() if config.get("n", ranks) == ranks])
        )
        return config_results(bench.state)


def test_outputs_are_compared_rank_with_rank(tmp_path):
    configs = "grid(n=[2], kernel=['plain', 'close', 'off', 'nan', 'silent'])"
    source = f"{SHARDS}sweep = Sweep(work, {configs}, baseline={{'kernel': 'plain'}}, minimize='ms')"
    _, close, off, nan, silent = checked(sweep_of(tmp_path, source), 2)
    assert (close.status, close.values["output__checked"]) == ("ok", 1)
    assert off.status == nan.status == silent.status == "wrong"
    assert "rank 1: " in off.error and "rank 1: " in nan.error and "output__rank1 is missing" in silent.error


@pytest.mark.parametrize(("ours", "baseline"), [(3, 2), (2, 3)])
def test_with_other_numbers_of_ranks_rank_0_is_compared_and_that_is_said(tmp_path, ours, baseline):
    configs = f"grid(n=[{baseline}, {ours}], kernel=['off'])"
    source = f"{SHARDS}sweep = Sweep(work, {configs}, baseline={{'n': {baseline}}}, minimize='ms')"
    _, variant = checked(sweep_of(tmp_path, source), ours)
    assert (variant.status, variant.values["output__checked"]) == ("ok", 1)
    assert f"({ours} against its baseline's {baseline})" in variant.notes[NoteCode.OUTPUT_UNCHECKED]


@pytest.mark.parametrize("where", ["stdout", "{trial__dir}/shard.txt"])
def test_a_commands_output_is_compared_on_every_rank(tmp_path, where):
    (tmp_path / "shard.sh").write_text("echo $((RANK * $1)) | tee $2/shard.txt\n")
    (tmp_path / "sweep.yaml").write_text(
        f"command: sh shard.sh {{step}} {{trial__dir}}\nranks: 2\ncheck_output: '{where}'\n"
        "grid: {step: [4, 0]}\nbaseline: {step: 4}\n"
    )
    _, variant = checked(load_sweep(str(tmp_path / "sweep.yaml")), 2)
    assert variant.status == "wrong" and "rank 1: " in variant.error


def test_ranks_are_timed_in_step_and_the_slowest_is_reported_and_named(tmp_path):
    [event] = of_case(tmp_path, "timed")
    found = series(event.trial)
    own = [found[f"time__rank{rank}"] for rank in range(3)]
    assert found["time"] == list(map(max, *own)) and event.trial.metrics["ms"] >= 30
    starts = list(zip(found["began"], found["began__rank1"], found["began__rank2"], strict=True))
    assert all(max(one) < min(following) for one, following in pairwise(starts))
    assert event.trial.columns["trial__straggler"] == 1
    assert "rank 1 is a straggler in time" in "; ".join(event.trial.warnings)


@pytest.mark.parametrize(
    ("case", "status", "error"),
    [
        ("crash", Status.CRASHED, "rank 2: killed by SIGSEGV"),
        ("memory", Status.OOM, "rank 2: MemoryError: too large"),
        ("alone", Status.ERROR, "rank 0: RuntimeError: this rank is in measure.time, and rank"),
    ],
)
def test_one_failure_ends_all_and_the_row_has_the_real_cause(tmp_path, case, status, error):
    [event] = of_case(tmp_path, case)
    assert (event.trial.status, event.trial.error[: len(error)]) == (status, error)
    assert not any(is_running(one["pid"]) for one in json.loads(event.trial.columns["trial__rank_details"]))


def test_a_rank_that_is_killed_from_outside_reruns_the_trial(tmp_path):
    first, second = of_case(tmp_path, "killed once")
    assert first.exclusion.reason.startswith("rank 2: killed by SIGKILL")
    assert (second.trial.status, second.exclusion) == (Status.OK, None)


def test_a_hang_is_a_timeout_with_each_ranks_stack(tmp_path):
    [event] = of_case(tmp_path, "hang", timeout=3)
    assert event.trial.status is Status.TIMEOUT
    stacks = {line[:8] for line in event.log.splitlines() if line.endswith(b" in work")}
    assert stacks == {b"[rank 0]", b"[rank 1]", b"[rank 2]"}


def test_gloo_needs_only_its_name_and_a_collective_does_not_hide_who_is_at_fault(tmp_path):
    late, dies = (event.trial for event in finished(sweep_of(tmp_path, GLOO), 2))
    assert (late.metrics["total"], late.columns["trial__straggler"]) == (3, 1)
    assert dies.error == "rank 1: exited with status 5 before the task returned"


@pytest.mark.skipif(len(topology.usable_cores()) < 2, reason="needs two cores")
def test_a_command_runs_once_for_each_rank_on_cores_of_its_own(tmp_path):
    script = "import os\nif os.environ['RANK'] == '0': print('took 7 ms')\nprint(os.sched_getaffinity(0))"
    (tmp_path / "job.py").write_text(script)
    text = f"command: {sys.executable} job.py\nranks: n\ngrid: {{n: 2}}\nmetrics: {{ms: 'took (.+) ms'}}"
    (tmp_path / "job.yaml").write_text(text)
    [event] = finished(load_sweep(str(tmp_path / "job.yaml")), 2, cpus=1)
    cores = [one["cores"] for one in json.loads(event.trial.columns["trial__rank_details"])]
    assert event.trial.metrics["ms"] == 7 and cores[0] != cores[1]
    assert all(f"[rank {rank}] {set(own)}".encode() in event.log for rank, own in enumerate(cores))


@pytest.mark.parametrize(("own", "threads"), [(None, 1), ("3", 3)])
def test_a_commands_ranks_get_a_thread_limit_unless_the_user_gave_one(tmp_path, monkeypatch, own, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if own:
        monkeypatch.setenv("OMP_NUM_THREADS", own)
    (tmp_path / "job.yaml").write_text("command: printenv OMP_NUM_THREADS\nranks: 2")
    [event] = finished(load_sweep(str(tmp_path / "job.yaml")), 2)
    assert sorted(event.log.splitlines()) == [b"[rank %d] %d" % (rank, threads) for rank in range(2)]
    assert event.trial.columns["cpu__threads"] == str(threads)


def test_the_hub_hears_only_those_who_know_the_token():
    hub = Hub(Meeting("127.0.0.1", 0, 0, "secret"), 1)
    stranger, leader = (Connection(socket.create_connection(hub.listener.getsockname())) for _ in range(2))
    stranger.send(token="guess")
    leader.send(token="secret")
    hub.admit_leaders(1, 5)
    assert (stranger.receive(), leader.receive()) == (None, {"begin": True})


@given(st.integers(2, 8), st.randoms(use_true_random=False), st.booleans())
def test_a_straggler_is_named_only_if_there_is_one(ranks, rng, is_there):
    late = rng.randrange(ranks) if is_there else None
    times = [[rng.uniform(10, 10.9) + 3 * (rank == late) for _ in range(10)] for rank in range(ranks)]
    samples = [
        {"name": f"step__rank{rank}", "clock": "host", "values": own} for rank, own in enumerate(times)
    ]
    assert (straggler(samples, ranks) or [None])[0] == late
