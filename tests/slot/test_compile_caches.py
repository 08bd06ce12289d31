"""Warm-ups and --cold, on real slots. The scripted compiler takes 20 s cold and 2 s warm."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from orchestrator import grid
from orchestrator.cli.run import load_sweep
from orchestrator.model.compile_caches import CACHE, DEFAULTS, usual
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.slot import compile_caches
from orchestrator.slot.events import Finished
from orchestrator.slot.slot import Slot
from orchestrator.trial.warmth import comes_from
from tests.kit import ROOT, Bench, command_sweep, job_of, sweep_of

COMPILER = """
import os, pathlib, time
def build(name, seconds=0):
    entry = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "ab", str(name), "kernel")
    if entry.exists():
        return 2
    time.sleep(seconds)
    entry.parent.mkdir(parents=True, exist_ok=True)
    entry.write_text("code")
    return 20
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    return tmp_path / "cache"


def function(folder, body, head="", question=""):
    text = f"{COMPILER}\n{head}\ndef job(n):\n    {body}\nsweep = Sweep(job, grid(n=[1, 2]), {question})"
    return sweep_of(folder, text)


def command(folder, line="{python} job.py {n}", head=""):
    last = "import sys; print('{\"s\": %d}' % build(sys.argv[1]))"
    (folder / "job.py").write_text(f"{COMPILER}\n{head}\n{last}")
    return command_sweep(folder, line.replace("{python}", sys.executable), grid(n=[1, 2]))


def run(sweep, reserved=None, **options):
    with closing(Bench(sweep, **options)) as bench:
        bench.reserved = reserved or bench.reserved
        return [one for repeat in (0, 1) for one in bench.run(repeat=repeat) if isinstance(one, Finished)]


def split(events, metric="s"):
    """The figures that count, and those that do not."""
    assert [one.trial.error for one in events if one.trial.status is not Status.OK] == []
    return tuple([e.trial.value(metric) for e in events if bool(e.exclusion) == x] for x in (False, True))


@pytest.mark.parametrize("kind", ["function", "command", "ranks"])
def test_figures_are_all_warm_or_all_cold(tmp_path, cache, kind):
    sweep = command(tmp_path) if kind == "command" else function(tmp_path, "return {'s': build(n)}")
    if kind == "ranks":
        sweep = function(tmp_path, "return {'s': build((n, os.environ['RANK']))}", "@task(ranks=2)")
    reserved = Resources(0, 2, ranks=2, layout=(2,)) if kind == "ranks" else None
    assert split(run(sweep, reserved)) == ([2] * 4, [20] * 2)
    kept = sorted(cache.rglob("*"))
    assert split(run(sweep, reserved, cold=True)) == ([20] * 4, [])
    assert sorted(cache.rglob("*")) == kept
    assert split(resumed := run(sweep, reserved)) == ([2] * 4, [])
    assert {one.trial.columns[CACHE] for one in resumed} == {"warm"}


def test_cold_is_part_of_the_recipe(tmp_path):
    assert job_of(command(tmp_path)).recipe != job_of(command(tmp_path), cold=True).recipe


def test_cold_is_a_yaml_key(tmp_path):
    (tmp_path / "sweep.yaml").write_text("command: echo\ncold: true\n")
    assert load_sweep(str(tmp_path / "sweep.yaml")).origin.limits == {"cold": True}


def test_a_task_without_a_cache_loses_nothing(tmp_path):
    assert split(run(function(tmp_path, "return {'s': n}"))) == ([1, 2, 1, 2], [])


def test_a_task_that_always_writes_has_one_warm_up(tmp_path):
    events = run(function(tmp_path, "return {'s': build(os.getpid())}"))
    assert split(events) == ([20] * 4, [20] * 2)
    assert {one.trial.columns[CACHE] for one in events if not one.exclusion} == {"changed"}


@pytest.mark.parametrize(
    ("body", "question", "warm_ups"),
    [
        ("return {'s': timed(n) / 1e3, 'gb_per_s': 3.3}", "", 0),
        ("measure.warmed_up(); return {'s': build(n)}", "", 0),
        ("return {'s': build(n) + 0.1234, 'ms': timed(n)}", "", 2),
        ("return {'s': timed(n)}", "minimize='trial__task_s'", 2),
        ("return {'s': measure.time(lambda: build(n), warmup=0, samples=1)}", "", 2),
    ],
)
def test_a_task_that_warms_itself_up_needs_no_other(tmp_path, body, question, warm_ups):
    head = "def timed(n): return measure.time(lambda: build(n), warmup=1, samples=3)"
    assert len(split(run(function(tmp_path, body, head, question)))[1]) == warm_ups


def test_a_time_is_traced_to_its_measurement():
    ms = 1.23456789012
    assert all(comes_from(value, ms) for value in (ms, ms / 1e3, ms * 1e3 / 48, round(ms, 2)))
    assert not any(comes_from(value, ms) for value in (20.007, 1.3, 2003.4817))


@pytest.mark.parametrize("kind", ["function", "script", "assignment"])
def test_a_cache_that_the_code_chooses_is_watched_and_never_emptied(tmp_path, kind):
    own = tmp_path / "own"
    choice = f"os.environ['TRITON_CACHE_DIR'] = '{own}'"
    sweep = {
        "function": lambda: function(tmp_path, f"{choice}; return {{'s': build(n)}}"),
        "script": lambda: command(tmp_path, head=choice),
        "assignment": lambda: command(tmp_path, f"TRITON_CACHE_DIR={own} {{python}} job.py {{n}}"),
    }[kind]()
    assert split(run(sweep)) == ([2] * 4, [20] * 2)
    cold = run(sweep, cold=True)
    if kind == "assignment":
        assert split(cold) == ([20] * 4, [])
    else:
        assert all(f"--cold cannot empty {own}" in one.trial.error for one in cold)
    assert len(list(own.rglob("kernel"))) == 2


@pytest.mark.parametrize("name", [name for name, default in DEFAULTS.items() if default])
def test_each_usual_folder_is_found(tmp_path, name):
    assert usual({"HOME": str(tmp_path), "TMPDIR": str(tmp_path)})[name].startswith(f"{tmp_path}/")


def test_a_new_entry_is_seen_in_a_cache_that_is_too_large_to_read(cache, monkeypatch):
    monkeypatch.setattr(compile_caches, "MOST_ENTRIES", 5)
    for index in range(20):
        (cache / str(index)).mkdir(parents=True)
    os.utime(cache, (0, 0))
    watch = compile_caches.CacheWatch([str(cache)])
    assert not watch.has_changed()
    (cache / "new").mkdir()
    assert watch.has_changed()


def on_two_slots(sweep):
    """Start both configs in one order on two slots of a sweep, at once."""
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        first, second = (stack.enter_context(closing(Bench(sweep))) for _ in range(2))
        second.slot.close()
        second.slot = Slot(first.job.settings, "", 1)
        runs = [threads.submit(list, bench.run(repeat=r)) for r, bench in enumerate((first, second))]
        return [event for future in runs for event in future.result()]


def test_slots_that_start_one_config_at_once_share_its_warm_up(tmp_path):
    assert split(on_two_slots(function(tmp_path, "return {'s': build(n, 1.5)}"))) == ([2] * 4, [20] * 2)


def test_repeats_without_a_cache_do_not_wait_for_each_other(tmp_path):
    head = f"""
def meet(n):
    Path('{tmp_path}', f'here-{{n}}-{{os.getpid()}}').touch()
    for _ in range(200):
        if len(list(Path('{tmp_path}').glob(f'here-{{n}}-*'))) == 2:
            return 1
        time.sleep(0.05)
    return 0"""
    assert split(on_two_slots(function(tmp_path, "return {'s': meet(n)}", head))) == ([1] * 4, [])


SERVER = f"""{COMPILER}
import asyncio, runpy
script = runpy.run_path("{ROOT}/tests/serving/scripted_server.py")
Server, route = script["Server"], script["Server"].route
print(build(AT_START), file=open("starts", "a"), flush=True)
async def compiling(self, *request):
    if len(self.seen) == LATE:
        print(build("late"), file=open("late", "a"), flush=True)
    await route(self, *request)
Server.route = compiling
asyncio.run(script["main"](script["arguments"]()))
"""


def served(folder, users, requests=2, at_start="1", late="None"):
    """Its server builds `at_start`, and another kernel once it has had `late` requests."""
    (folder / "server.py").write_text(SERVER.replace("AT_START", at_start).replace("LATE", late))
    server = f"Server('{sys.executable} server.py --port {{trial__port}}')"
    load = f"Load(concurrency='{{users}}', requests={requests}, input_tokens=16, output_tokens=2)"
    return sweep_of(folder, f"sweep = Sweep({load}, grid(users={users}), server={server})")


@pytest.mark.parametrize(
    ("how", "attempts"),
    [
        ({}, [("warm-up", False), ("warm", True)]),
        ({"late": "20"}, [("warm-up", False), ("warm-up", True), ("warm", True)]),
        ({"at_start": "os.getpid()"}, [("warm-up", False), ("warm-up", True), ("changed", True)]),
    ],
    ids=["at its start", "also under load", "at every start"],
)
def test_a_load_is_not_measured_if_its_server_has_just_compiled(tmp_path, how, attempts):
    *first, _ = run(served(tmp_path, [1], requests=30, **how))
    has_measured = [any(series["name"] == "ttft_ms" for series in one.trial.samples) for one in first]
    assert list(zip((one.trial.columns[CACHE] for one in first), has_measured, strict=True)) == attempts
    assert [bool(one.exclusion) for one in first] == [state == "warm-up" for state, _ in attempts]


@pytest.mark.parametrize("cold", [False, True])
def test_a_server_that_compiles_at_its_start_is_started_again(tmp_path, cold):
    events = run(served(tmp_path, [1, 2]), cold=cold)
    counted, warm_ups = split(events, "trial__process")
    assert (tmp_path / "starts").read_text().split() == (["20"] * 4 if cold else ["20", "2", "2"])
    assert len(counted) == 4 and len(warm_ups) == (not cold) and set(counted).isdisjoint(warm_ups)


TORCH = """
import torch
from torch._dynamo.utils import counters
@task(cpus=1)
def job():
    torch.compile(lambda x: x.sin() + 1)(torch.ones(8))
    return {"misses": counters["inductor"]["fxgraph_cache_miss"]}
sweep = Sweep(job, grid())
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(("cold", "misses"), [(False, ([0, 0], [1])), (True, ([1, 1], []))])
def test_torch_compile(tmp_path, monkeypatch, cold, misses):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    events = run(sweep_of(tmp_path, TORCH), cold=cold)
    assert split(events, "misses") == misses
    assert events[-1].trial.columns[CACHE] == ("cold" if cold else "warm")
