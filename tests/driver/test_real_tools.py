"""`--results` with the real benchmark tools, on a real cluster."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import load
from orchestrator.cli.main import main
from orchestrator.subjects.command import readers
from orchestrator.subjects.command.reading import Reading

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
GOOGLE = """
#include <benchmark/benchmark.h>
#include <cstdlib>
static void Wait(benchmark::State& state) {
  for (auto _ : state) state.SetIterationTime(state.range(0) * 1e-3 / atoi(getenv("SPEED")));
  state.counters["mine"] = 3;
}
BENCHMARK(Wait)->Arg(1)->Arg(8)->UseManualTime()->Unit(benchmark::kMillisecond);
static void Odd_mean(benchmark::State& state) {
  if (atoi(getenv("SPEED")) == 2) state.SkipWithError("no device");
  for (auto _ : state) state.SetIterationTime(1e-3);
}
BENCHMARK(Odd_mean)->UseManualTime();
BENCHMARK_MAIN();
"""
GO = """package m
import ("fmt"; "testing")
func BenchmarkGet(b *testing.B) {
  b.Run("size=8,hit=true", func(b *testing.B) { b.ReportMetric(250, "ns/op") })
}
func BenchmarkNoisy(b *testing.B) { fmt.Println("hello"); b.ReportMetric(7, "ns/op") }
"""
PYTEST = """
import os, time, pytest
@pytest.mark.parametrize("ms", [1, 3])
def test_sleep(benchmark, ms):
    if os.environ["ALL"] == "no" and ms == 3:
        pytest.skip()
    benchmark.pedantic(time.sleep, (ms / 1000,), rounds=3)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kept(run, row, name):
    """Return the result file of a row's first trial that counts. One that was run again does not."""
    counted = (one for one in run.trials.to_pylist() if not one["trial__excluded"])
    trial = next(one for one in counted if one["config__id"] == row["config__id"])
    return (run.path / trial["trial__artifacts"] / name).read_text()


def test_google_benchmark(tmp_path, capsys):
    (tmp_path / "wait.cc").write_text(GOOGLE)
    build = ["g++", "wait.cc", "-lbenchmark", "-lpthread", "-o", "wait"]
    if not shutil.which("g++") or not Path("/usr/include/benchmark/benchmark.h").exists():
        pytest.skip("needs g++ and libbenchmark-dev")
    subprocess.run(build, check=True)
    line = "SPEED={speed} ./wait --benchmark_min_time=0.01 --benchmark_repetitions=2"
    line += " --benchmark_out=out"
    command = [
        "cmd",
        line,
        "speed=1,2",
        "--baseline",
        "speed=1",
        "--results",
        "out",
        "--units",
        "real_time=ms",
    ]
    assert main(command) == 1
    run = load("runs/wait")
    assert [(r["case__name"], r["real_time"], r["verdict"] or r["error"]) for r in run.rows("speed==2")] == [
        ("Wait/1/manual_time", pytest.approx(0.5), "faster"),
        ("Wait/8/manual_time", pytest.approx(4), "faster"),
        ("Odd_mean/manual_time", None, "no device"),
    ]
    assert "one at a time" in capsys.readouterr().err
    assert main(command) == 1
    assert "Nothing ran" in capsys.readouterr().err
    assert main([*command, "--dry-run"]) == 0
    assert "Wait/8" in capsys.readouterr().out
    assert main([*command, "--retry-failed"]) == 1
    assert {t["speed"] for t in load(run.path).trials.to_pylist() if t["trial__excluded"]} == {2}

    as_csv = line.replace("{speed}", "2") + " --benchmark_out_format=csv"
    subprocess.run(as_csv, shell=True, check=True, capture_output=True)
    cases = readers.read(Path("out").read_text(), None, (), Reading()).cases
    assert [case.error or case.metrics["real_time"] for case in cases] == [5e5, 4e6, "no device"]


def test_pytest_benchmark(tmp_path):
    (tmp_path / "test_sleep.py").write_text(PYTEST)
    line = "ALL={all} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_XDIST_WORKER= "  # it is off under xdist
    line += f"{shlex.quote(sys.executable)} -m pytest test_sleep.py"
    line += " -p pytest_benchmark.plugin --benchmark-json={trial__dir}/out.json"
    options = [
        "--baseline",
        "all=yes",
        "--results",
        "{trial__dir}/out.json",
        "--repeats",
        "1",
        "--out",
        "run",
    ]
    assert main(["cmd", line, "all=yes,no", *options]) == 0
    run = load("run")
    assert [(row["case__name"], row["status"]) for row in run.rows("all==no")] == [
        ("test_sleep[1]", "ok"),
        ("test_sleep[3]", "unsupported"),
    ]
    rows = run.rows("all==yes")
    entries = json.loads(kept(run, rows[0], "out.json"))["benchmarks"]
    assert [row["median"] for row in rows] == [entry["stats"]["median"] for entry in entries]


def test_llama_bench(llama):
    line = shlex.join([str(llama.bin / "llama-bench"), "-m", str(llama.model)])
    line += " -p 2 -n 1 -r 1 -t 1 --no-warmup -o {form}"
    assert main(["cmd", line, "form=json,jsonl,csv", "--results", "stdout", "--repeats", "1"]) == 0
    run = load("runs/llama-bench")
    assert [row["case__name"] for row in run.rows()] == ["pp2"] * 3 + ["tg1"] * 3
    rows = run.rows("form==json")
    assert [row["avg_ts"] for row in rows] == [
        t["avg_ts"] for t in json.loads(kept(run, rows[0], "stdout.txt"))
    ]
    assert [(one.scope, run.conclusion().objective.maximize) for one in run.conclusion().standings] == [
        ({"case__name": "pp2"}, True),
        ({"case__name": "tg1"}, True),
    ]


@pytest.mark.skipif(not shutil.which("hyperfine"), reason="needs hyperfine")
def test_hyperfine():
    line = "hyperfine -N -i --runs 2 --export-{form} {trial__dir}/out 'sleep {s}'"
    arguments = ["form=json,csv", "s=0.05,x", "--results", "{trial__dir}/out", "--repeats", "1"]
    main(["cmd", line, *arguments])
    run = load("runs/hyperfine")
    good, failed = run.rows("form==json")
    assert good["mean"] == json.loads(kept(run, good, "out"))["results"][0]["mean"]
    assert failed["error"] == "2 of its 2 runs failed, the first with status 1"
    assert run.rows("form==csv")[0]["mean"] >= 0.05


@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
def test_go(tmp_path):
    (tmp_path / "go.mod").write_text("module example.org/m\n")
    (tmp_path / "m_test.go").write_text(GO)
    line = "CGO_ENABLED=0 go test -vet=off -bench . -benchtime 2x -count 2 -cpu {cpu} {json?-json}"
    assert main(["cmd", line, "cpu=1,2", "json=on,off", "--results", "stdout", "--repeats", "1"]) == 0
    found = [(row["case__name"], row["ns_per_op"]) for row in load("runs/go").rows()]
    assert found == [("BenchmarkGet/size=8,hit=true", 250)] * 4 + [("BenchmarkNoisy", 7)] * 4


def test_a_sweep_stops_if_no_results_can_be_read(capsys):
    assert main(["cmd", "echo {n}", "n=1,2,3,4,5,6,7,8,9", "--results", "out.json"]) == 1
    assert "gave no usable results: cannot read out.json" in capsys.readouterr().err
    assert load("runs/echo").trials["case__name"].to_pylist() == [None] * 3
