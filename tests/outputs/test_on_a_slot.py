"""Outputs and seeds in real processes, without Ray."""

import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack, closing

import pytest

from orchestrator import BadInput, grid
from orchestrator.cli.run import load_sweep
from orchestrator.model.output import OutputCheck
from orchestrator.store.results import result_rows
from tests.kit import ROOT, Bench, command_sweep, eventually, job_of, sweep_of, write_sweep

WAYS = """
    import numpy as np

    def work(way: str):
        with open(Path(__file__).with_name("ran"), "a") as ran:
            print(way, file=ran)
        y = np.random.rand(50, 4)
        if way == "fails":
            raise ValueError("no")
        y[7] = {"off": y[7] + 1, "nan": np.nan, "close": y[7] + 1e-13}.get(way, y[7])
        if way != "silent":
            measure.output(y[1:] if way == "short" else y)
        if way == "twice":
            measure.output(y)
        return {"ms": 10 if way == "base" else 1}

    sweep = Sweep(work, grid(way=WAYS), baseline=BASELINE, minimize="ms")
"""


@pytest.fixture
def bench_of(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    with ExitStack() as stack:
        yield lambda sweep: stack.enter_context(closing(Bench(sweep, repeats=1)))


def ways(*names, baseline="base"):
    return WAYS.replace("WAYS", repr(list(names))).replace("BASELINE", repr(baseline and {"way": baseline}))


def run(bench, *names, repeat=0):
    """Run a block of these ways, or of all. Returns every way's row."""
    keys = {config["way"]: key for key, config in bench.plan.configs.items()}
    list(bench.run([keys[name] for name in names], repeat))
    return {row["way"]: row for row in result_rows(bench.state)}


def files(tmp_path):
    return list(tmp_path.glob("tmp/*/outputs-*/*/*.bin"))


def test_each_way_of_being_wrong(bench_of, tmp_path):
    bench = bench_of(
        sweep_of(tmp_path, ways("off", "same", "silent", "base", "close", "nan", "short", "twice"))
    )
    rows = run(bench)
    assert [way for way, row in rows.items() if row["status"] == "ok"] == ["same", "base", "close"]
    for way, words in (
        ("off", "a difference of 1; 4 of 200 values are off"),
        ("silent", "output is missing; the baseline gave float64[50, 4]"),
        ("nan", "output[7, 0] is NaN"),
        ("short", "float64[49, 4] where"),
    ):
        row = rows[way]
        assert (row["status"], row["ms"], row.get("verdict")) == ("wrong", 1, None)
        assert words in row["error"] and row["speedup"] == pytest.approx(10)
        assert bench.state.halted(row["config__id"])
    assert "called twice" in rows["twice"]["error"]
    assert (rows["close"]["output__checked"], rows["close"]["output__note"]) == (1, None)
    assert (tmp_path / "ran").read_text().split().count("base") == 1
    assert not files(tmp_path)


def test_a_baseline_in_another_block_runs_again_only_if_digests_do_not_settle_it(bench_of, tmp_path):
    bench = bench_of(sweep_of(tmp_path, ways("base", "same", "close", "off", "silent")))
    run(bench, "silent")
    run(bench, "base")
    run(bench, "same")
    rows = run(bench, "close", "off")
    assert (tmp_path / "ran").read_text().split() == ["silent", "base", "same", "close", "base", "off"]
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "ok", "wrong", "wrong"]
    assert len(bench.state.history.trials) == 5 and not files(tmp_path)


@pytest.mark.parametrize(
    ("baseline", "block", "words", "status"),
    [
        ("fails", (), "its baseline ended with the status error", "error"),
        ("fails", ["same"], "could not run beside it (error: ValueError: no)", "pending"),
        ("nan", (), "its baseline is wrong (output[7, 0] is NaN)", "wrong"),
        ("silent", (), "its baseline gave no output named 'output'", "ok"),
        (None, (), "the sweep has no baseline", "ok"),
    ],
)
def test_an_output_that_cannot_be_compared_says_so(bench_of, tmp_path, baseline, block, words, status):
    rows = run(bench_of(sweep_of(tmp_path, ways("same", baseline or "base", baseline=baseline))), *block)
    assert (rows["same"]["status"], rows["same"]["output__checked"]) == ("ok", 0)
    assert words in rows["same"]["output__note"]
    assert rows[baseline or "base"]["status"] == status


def test_a_killed_slot_leaves_no_files(tmp_path):
    (tmp_path / "tmp").mkdir()
    file = write_sweep(tmp_path, ways("off", "base"))
    code = (
        "from tests.kit import *; import tempfile;"
        f"tempfile.tempdir = {str(tmp_path / 'tmp')!r}; events = Bench(load_sweep({str(file)!r})).run();"
        "next(events); print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdout=subprocess.PIPE) as slot:
        slot.stdout.readline()
        assert len(files(tmp_path)) == 1
        slot.kill()
    eventually(lambda: not files(tmp_path), 10)


def test_a_variant_draws_what_its_baseline_draws(bench_of, tmp_path):
    body = """
        import random
        AT_IMPORT = random.random()

        @task(fork=lambda c: c["way"] != "spawned")
        def draw(way: str):
            import numpy, torch
            drawn = {"python": random.random(), "numpy": numpy.random.rand(), "torch": torch.rand(1)}
            return drawn | {"at_import": AT_IMPORT}

        sweep = Sweep(draw, grid(way=["base", "spawned"]), baseline={"way": "base"}, minimize="python")
    """
    bench = bench_of(sweep_of(tmp_path, body))
    base, spawned = (event.trial.metrics for event in bench.run())
    (later,) = (event.trial.metrics for event in bench.run(list(bench.plan.configs)[:1], repeat=1))
    assert base == spawned
    assert all(base[name] != later[name] for name in ("python", "numpy", "torch"))


def test_an_interpreter_with_neither_numpy_nor_cloudpickle(bench_of, tmp_path):
    venv.create(tmp_path / "bare")
    body = f"""
        LIMIT = 2

        @task(python={str(tmp_path / "bare/bin/python")!r})
        def work(way: str):
            measure.output([1.0, 2.0 + (way == "off") + 1e-9 * len(way)], "plain")
            measure.output(way, "own", check=lambda a, b: len(a) - len(b) < LIMIT)
            return {{"ms": 1}}

        ways = grid(way=["base", "close", "off", "far too long"])
        sweep = Sweep(work, ways, baseline={{"way": "base"}}, minimize="ms")
    """
    rows = run(bench_of(sweep_of(tmp_path, body)))
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong", "wrong"]
    assert "plain[1] is 3 where" in rows["off"]["error"] and rows["close"]["output__checked"] == 1
    assert rows["far too long"]["error"] == "own fails its check"


PROGRAM = """
import json, random, sys
import numpy as np
way = sys.argv[1]
answer = 43 if way == "off" else 42
if way != "silent":
    print(f"answer {answer} took {random.random()} ms")
    np.save("out.npy", [answer + 1e-12 * len(way)])
    open("out.txt", "w").write(str(answer))
print(json.dumps({"rate": random.random()}))
print("took 1 ms", file=sys.stderr)
"""


@pytest.mark.parametrize("checked", ["stdout", "out.npy", "out.txt"])
def test_a_commands_output(bench_of, tmp_path, checked):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "sweep.yaml").write_text(
        f"command: {sys.executable} program.py {{way}}\n"
        "metrics: {ms: 'took (\\S+) ms'}\nmaximize: rate\nbaseline: {way: base}\n"
        f"grid: {{way: [base, silent, close, 'off']}}\ncheck_output: {checked}\n"
    )
    bench = bench_of(load_sweep(str(tmp_path / "sweep.yaml")))
    assert sum(isinstance(event, OutputCheck) for event in bench.run()) == 2
    rows = result_rows(bench.state)
    assert [row["status"] for row in rows] == ["ok", "wrong", "ok", "wrong"]
    assert "43" in rows[3]["error"] and "42" in rows[3]["error"]


def test_what_a_command_may_check(tmp_path):
    def command(checked):
        return job_of(command_sweep(tmp_path, "./bench {n} {trial__dir}", grid(n=1), check_output=checked))

    shared = [bool(command(name).subject.shared_file) for name in ("stdout", "{trial__dir}/out", "out-{n}")]
    assert shared == [False, False, True]
    for checked, words in (("", "cannot be empty"), ("out-{m}", "unknown axis 'm'")):
        with pytest.raises(BadInput, match=words):
            command(checked)
