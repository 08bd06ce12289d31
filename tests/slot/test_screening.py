"""Screenings side by side on a real slot."""

import itertools
import time
from contextlib import closing

import pytest

from orchestrator.model.columns import LANES
from orchestrator.model.trial import FIRST_SCREENING
from orchestrator.slot.events import FreeLanes
from orchestrator.slot.screening import lane, screener
from orchestrator.strategies import screening
from orchestrator.strategies.scores import Scorer
from tests.kit import Bench, sweep_of

# Config n takes 10 + 4n ms. `ready` stands for its compiling, and `spoil` may change its call.
TASK = """
    import numpy as np
    HERE = Path(__file__).parent
    {helpers}
    @task()
    def work(n: int):
        {ready}
        def call(x):
            time.sleep(0.01 + 0.004 * n)
            return {result}
        return {{"ms": measure.time(call, inputs=lambda: (np.random.rand({size}),), max_seconds=0.1)}}
    sweep = Sweep(work, grid(n=range({count})), minimize="ms", baseline={baseline})
"""


def screened(path, ready="pass", helpers="", result="x[:8] * 2", size=8, count=9, baseline=None, **options):
    """Screen every config once, and return the state and each config's screening."""
    body = TASK.format(ready=ready, helpers=helpers, result=result, size=size, count=count, baseline=baseline)
    with closing(Bench(sweep_of(path, body), best=True, **options)) as bench:
        list(bench.run(repeat=FIRST_SCREENING))
    state = bench.state
    return state, [state.screenings(key)[FIRST_SCREENING] for key in state.plan.configs]


def finalists(state):
    keys = screening.finalists(Scorer(state), list(state.plan.configs), screening.FINALISTS)
    return [state.plan.configs[key]["n"] for key in keys]


def test_configs_get_ready_at_once_in_their_own_processes_and_time_in_turns(tmp_path):
    helpers = """
    def noted(n):
        with open(HERE / f"calls{n}", "a") as file:
            print(time.monotonic(), file=file)
    """
    state, trials = screened(tmp_path, "time.sleep(0.5)", helpers, result="noted(n)")
    assert len({trial.columns["trial__pid"] for trial in trials}) == 9
    spans = [(trial.columns["trial__started"], trial.columns["trial__ended"]) for trial in trials]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) >= 3
    assert finalists(state) == [0, 1, 2]
    # Of a process's calls, the first two and the checked last one lie outside its turn.
    calls = [[float(line) for line in (tmp_path / f"calls{n}").read_text().split()] for n in range(9)]
    for own, other in itertools.permutations(calls, 2):
        assert not [at for at in other if own[2] < at < own[-2]]


def test_configs_that_hang_crash_or_are_wrong_harm_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(lane, "HUNG_S", 2.0)
    helpers = """
    calls = []
    def spoiled(n, x):
        calls.append(n)
        if n == 1 and len(calls) > 3:  # in its turn, while all others are stopped
            time.sleep(1000)
        if n == 2 and len(calls) > 3:
            os.kill(os.getpid(), signal.SIGSEGV)
        return x * (3 if n == 4 else 2)
    """
    began = time.monotonic()
    state, _ = screened(
        tmp_path, "time.sleep(1000 * (n == 7))", helpers, "spoiled(n, x)", count=10, baseline={"n": 0}
    )
    statuses = [state.status(key)[0] for key in state.plan.configs]
    assert statuses[:8] == ["ok", "timeout", "crashed", "ok", "wrong", "ok", "ok", "timeout"]
    assert finalists(state) == [0, 3, 5]
    assert time.monotonic() - began < 120  # and not the hour of a lone trial's limit


def test_a_free_lane_takes_a_new_config_while_a_slow_one_still_gets_ready(tmp_path):
    """Config 1 is ready only once the last config has run, which the block does not have at first."""
    helpers = """
    def get_ready(n):
        (HERE / str(n)).touch()
        while n == 1 and not (HERE / "11").exists():
            print(time.sleep(0.05), flush=True)
    """
    body = TASK.format(
        ready="get_ready(n)",
        helpers=helpers,
        result="x * (2 + (n == 9))",
        size=8,
        count=12,
        baseline={"n": 0},
    )
    with closing(Bench(sweep_of(tmp_path, body), best=True)) as bench:
        keys = list(bench.plan.configs)
        later = keys[4:]
        for event in bench.run(keys[:4], FIRST_SCREENING):
            if isinstance(event, FreeLanes) and later:
                bench.slot.extend(bench.request(later[: event.count], FIRST_SCREENING))
                del later[: event.count]
    assert [bench.state.status(key)[0] for key in keys] == ["ok"] * 9 + ["wrong", "ok", "ok"]
    assert all(LANES in trial.columns for trial in bench.state.history.trials.values())


def test_a_lack_of_memory_beside_others_is_no_result(tmp_path):
    helpers = """
    import fcntl
    held = []
    def allocate(n):
        held.append(open(HERE / "memory", "w"))
        try:
            fcntl.flock(held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MemoryError from None
        time.sleep(0.1)
        if n == 8:
            raise MemoryError
    """
    _, trials = screened(tmp_path, "allocate(n)", helpers)
    assert [trial.status for trial in trials] == ["ok"] * 8 + ["oom"]
    assert LANES not in trials[8].columns


def test_an_error_that_comes_from_sharing_is_no_result(tmp_path):
    helpers = """
    import socket
    held = []
    def listen():
        held.append(socket.socket(socket.AF_UNIX))
        held[0].bind("\\0" + str(HERE))
        time.sleep(0.1)
    """
    _, trials = screened(tmp_path, "listen()", helpers)
    assert [trial.status for trial in trials] == ["ok"] * 9


def test_a_timing_that_overlapped_other_work_on_the_gpu_is_taken_again(tmp_path):
    helpers = """
    from orchestrator.measure import screening
    looks = []
    def gpu_is_free():  # other work arrives during the first turn, and is gone by the second
        looks.append(1)
        return len(looks) != 3
    def slowed(n):
        time.sleep(0.1 * (n == 0 and len(looks) == 2))
    """
    state, trials = screened(tmp_path, "screening.gpu_is_free = gpu_is_free", helpers, "slowed(n)")
    assert trials[0].metrics["ms"] < 100
    assert finalists(state) == [0, 1, 2]


def test_many_that_wait_for_the_gpu_do_not_stop_the_clock_of_the_one_that_hangs_on_it(tmp_path, monkeypatch):
    """Each look at a held GPU takes a time slice or more, during which all other processes are stopped."""
    monkeypatch.setattr(screener, "FEWEST_LANES", 12)
    helpers = """
    import fcntl
    from orchestrator.measure import screening
    def gpu_is_free():
        with open(HERE / "gpu", "w") as gpu:
            try:
                fcntl.flock(gpu, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                return bool(time.sleep(0.02))
    def get_ready(n):
        screening.gpu_is_free = gpu_is_free
        time.sleep(0.5 * (n > 2) + 0.3 * (n > 3))
        if n == 3:
            fcntl.flock(gpu := open(HERE / "gpu", "w"), fcntl.LOCK_EX)
            time.sleep(150)
    """
    _, trials = screened(tmp_path, "get_ready(n)", helpers, count=12)
    assert [trial.status for trial in trials] == ["ok"] * 3 + ["timeout"] + ["ok"] * 8
    assert all(LANES in trial.columns for trial in trials)


@pytest.mark.parametrize("timed", ["", "measure.time(lambda: None, max_seconds=0.01)"])
def test_a_task_that_is_judged_by_its_own_clock_is_screened_alone(tmp_path, timed):
    body = f"""
        @task()
        def work(n: int):
            {timed}
            began = time.perf_counter()
            time.sleep(0.05)
            return {{"ms": 1000 * (time.perf_counter() - began)}}
        sweep = Sweep(work, grid(n=range(9)), minimize="ms")
    """
    with closing(Bench(sweep_of(tmp_path, body), best=True)) as bench:
        list(bench.run(repeat=FIRST_SCREENING))
    trials = [bench.state.screenings(key)[FIRST_SCREENING] for key in bench.plan.configs]
    spans = sorted((trial.columns["trial__started"], trial.columns["trial__ended"]) for trial in trials)
    assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))


@pytest.mark.slow
def test_a_gibibyte_of_inputs_leaves_the_finalists_as_they_are(tmp_path):
    state, trials = screened(tmp_path, "weights = np.ones(2**27)")
    assert all(LANES in trial.columns for trial in trials)
    assert finalists(state) == [0, 1, 2]
