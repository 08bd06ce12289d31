"""Each tool's result file, and any other tool's. test_real_tools.py runs those that install here."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.question import Objective
from orchestrator.subjects.command import readers
from orchestrator.subjects.command.readers.parts import Unreadable
from orchestrator.subjects.command.reading import NeedsChoice, Reading


def read(data, path=None, key=(), stdout=b"", **choices):
    return readers.read(
        data if isinstance(data, str) else json.dumps(data, indent=2), path, key, Reading(**choices), stdout
    )


def main_values(readout):
    """Each case's main metric, or its status and error."""
    metric = readout.objective.metric
    return {c.name: (c.status, c.error) if c.error else c.metrics[metric] for c in readout.cases}


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("form", [json.dumps, as_lines, as_csv])
def test_llama_bench_names_a_case_by_its_test_and_the_settings_that_differ(form):
    rows = [
        {"n_batch": 64, "n_threads": threads, "n_prompt": prompt, "n_gen": gen, "n_depth": depth}
        | {"test_time": f"10:0{threads}", "avg_ts": 10.5 * threads + prompt}
        for threads, prompt, gen, depth in [(1, 512, 0, 0), (2, 512, 0, 0), (1, 0, 128, 0), (1, 8, 4, 64)]
    ]
    readout = read(f"ggml_cuda_init: found 1 device, of 2\n{form(rows)}\n")
    assert readout.objective == Objective("avg_ts", maximize=True)
    assert main_values(readout) == {
        "pp512 n_threads=1": 522.5,
        "pp512 n_threads=2": 533,
        "tg128 n_threads=1": 10.5,
        "pp8+tg4 @ d64 n_threads=1": 18.5,
    }


def google_run(name, time, unit="ns", aggregate=None, **more):
    run = {"name": name, "run_name": name, "run_type": "iteration", "real_time": time, "time_unit": unit}
    if aggregate:
        run |= {"name": f"{name}_{aggregate}", "run_type": "aggregate", "aggregate_name": aggregate}
    return run | more


def test_google_benchmark_has_one_unit_and_no_aggregates():
    runs = [
        google_run("copy", 1.0, "us"),
        google_run("copy", 3.0, "us"),
        google_run("copy", 1.4, "us", "stddev"),
        google_run("only_aggregates", 7, "ms", "median"),
        google_run("only_aggregates", 5, "ms", "mean"),
        google_run("fit", None, aggregate="BigO"),
        google_run("reduce_mean", 9),
        google_run("twice", 1, family_index=1),
        google_run("twice", 2, family_index=2),
        google_run("flaky", 4),
        google_run("flaky", 0, error_occurred=True, error_message="no device"),
        google_run("avx", 0, skipped=True, skip_message="no AVX"),
    ]
    assert main_values(read({"context": {}, "benchmarks": runs})) == {
        "copy": 2000,
        "only_aggregates": 5e6,
        "reduce_mean": 9,
        "twice": 1,
        "twice #2": 2,
        "flaky": ("error", "no device"),
        "avx": ("unsupported", "no AVX"),
    }


def test_pytest_benchmark_names_a_tests_file_only_if_it_must():
    names = ["a.py::test_x", "b.py::test_x", "b.py::TestY::test_x[2]"]
    entries = [{"name": "test_x", "fullname": name, "stats": {"median": 0.5}} for name in names]
    assert list(main_values(read({"benchmarks": entries}))) == [*names[:2], "TestY::test_x[2]"]


def test_nvbench_reads_numbers_from_text():
    def state(name, value=None, skip=None):
        data = [{"name": "value", "type": "float64", "value": value}]
        summaries = [{"tag": "nv/cold/time/gpu/mean", "hint": "duration", "data": data}] if value else None
        return {
            "name": name,
            "device": 3,
            "summaries": summaries,
            "is_skipped": not value,
            "skip_reason": skip,
        }

    states = [state("Device=3 T=I8 N=2^20", "1.5e-05"), state("Device=3 T=F64", skip="too large")]
    states.append(state("Device=3 T=I16", skip="Unexpected error: bad_alloc"))
    readout = read({"benchmarks": [{"name": "copy", "states": states}]})
    assert (readout.objective.maximize, readout.units) == (False, {"cold.time.gpu.mean": "s"})
    assert main_values(readout) == {
        "copy T=I8 N=2^20": 1.5e-05,
        "copy T=F64": ("unsupported", "too large"),
        "copy T=I16": ("error", "Unexpected error: bad_alloc"),
    }


def test_vllm_counts_its_failed_requests():
    row = {"num_prompts": 10, "completed": 10, "failed": 0, "output_throughput": 900.0, "p99_ttft_ms": 41.0}
    readout = read(row | {"generated_texts": ["a"], "request_goodput": None})
    assert (main_values(readout), readout.objective.maximize, readout.require) == ({"": 900}, True, None)
    assert readout.units["p99_ttft_ms"] == "ms"
    del row["failed"]
    assert read(row | {"completed": 7}).require == "failed==0"
    none = read(row | {"completed": 0, "errors": ["refused"]})
    assert main_values(none) == {"": ("error", "every request failed. refused")}
    runs = as_lines([row, row | {"completed": 7, "output_throughput": 1000.0}, row])
    with pytest.raises(NeedsChoice, match=r"--take .*--results-key"):
        read(runs)
    assert read(runs, take={"": "median"}).cases[0].metrics["failed"] == 3


SGLANG = {"dataset_name": "random", "completed": 3, "total_output_tokens": 48, "output_throughput": 9.0}


@pytest.mark.parametrize("key", [(), ("dataset_name",)])
def test_sglangs_failed_requests_are_counted_from_its_errors(key):
    readout = read(SGLANG | {"errors": ["", "reset", "", "", ""], "p99_tpot_ms": 0.0}, key=key)
    metrics = readout.cases[0].metrics
    assert (metrics["failed"], metrics["mean_output_tokens"], metrics["p99_tpot_ms"]) == (2, 16, None)
    assert (readout.require, list(readout.amounts)) == ("failed==0", ["mean_output_tokens"])


def test_without_its_errors_sglangs_arguments_or_a_rival_show_failures():
    printed = b"benchmark_args=Namespace(backend='sglang', num_prompts=10, seed=1)\n"
    assert read(SGLANG, stdout=printed).cases[0].metrics["failed"] == 7
    assert read(SGLANG).amounts["completed"] == 1


def test_hyperfine_names_its_commands_only_if_there_are_several():
    entry = {"command": "./new", "mean": 0.5, "user": 0.1, "system": 0.0}
    whole = entry | {"times": [0.4, 0.6], "exit_codes": [0, 0]}
    assert main_values(read({"results": [whole]})) == main_values(read(as_csv([entry]))) == {"": 0.5}
    assert main_values(read({"results": [whole, whole | {"command": "b", "exit_codes": [0, 2]}]})) == {
        "./new": 0.5,
        "b": ("error", "1 of its 2 runs failed, the first with status 2"),
    }
    killed = {"results": [whole | {"exit_codes": [None]}]}
    assert read(killed, "results", ("command",)).cases[0].status == "error"


GO = """goos: linux
pkg: example.org/m
BenchmarkGet/size=8,hit=true-2 \t 400\t 250.0 ns/op\t 0.01 MB/s\t 32 B/op
BenchmarkGet/size=8,hit=true-2 \t 400\t 350.0 ns/op\t 0.01 MB/s\t 32 B/op
BenchmarkNoisy-2 \thello
       3\t   1107346 ns/op
--- BENCH: BenchmarkNoisy-2
--- SKIP: BenchmarkAVX
PASS
"""


def test_go_test_as_text_and_as_events():
    events = [{"Action": "output", "Package": "m", "Output": GO[i : i + 20]} for i in range(0, len(GO), 20)]
    get = "BenchmarkGet/size=8,hit=true"
    expected = {get: 300, "BenchmarkNoisy": 1107346, "BenchmarkAVX": ("unsupported", "it was skipped")}
    assert main_values(read(GO)) == main_values(read(as_lines(events))) == expected
    best = read(GO, take={"": "min"}).cases[0]
    assert (best.metrics["ns_per_op"], best.metrics["B_per_op"]) == (250, 32)
    assert best.series["ns_per_op"] == [250, 350]
    assert "BenchmarkNoisy-4" in main_values(read(GO.replace("Noisy-2", "Noisy-4")))
    assert "example.org/n BenchmarkNoisy" in main_values(read(GO + GO.replace("org/m", "org/n")))
    assert main_values(read(GO + "--- FAIL: BenchmarkNoisy-2\nFAIL"))["BenchmarkNoisy"][0] == "error"
    with pytest.raises(Unreadable, match="did not finish: panic"):
        read(GO.replace("PASS", "panic: test timed out"))


def test_aiperf_gives_each_statistic_its_unit():
    export = {
        "output_token_throughput": {"unit": "tokens/sec", "avg": 812.0},
        "time_to_first_token": {"unit": "ms", "avg": 20.0, "p99": 55.0, "std": None},
        "input_config": {"endpoint": {"streaming": True}},
    }
    readout = read(export)
    assert (main_values(readout), readout.objective.maximize, readout.require) == ({"": 812}, True, None)
    p99 = "time_to_first_token.p99"
    assert (readout.cases[0].metrics[p99], readout.units[p99]) == (55, "ms")
    failing = export | {"error_request_count": {"unit": "requests", "avg": 2.0}}
    assert read(failing).require == "error_request_count.avg==0"
    assert read(export | {"was_cancelled": True}).cases[0].status == "error"
    assert [read(export | {"is_complete": x}).cases[0].status for x in (True, False)] == ["ok", "error"]


@given(
    st.dictionaries(st.from_regex(r"\A[\w.,;\"{]{1,8}\Z"), st.floats(0, 1e9), min_size=1, max_size=5),
    st.sampled_from([json.dumps, as_lines, as_csv, lambda r: as_csv(r, ";"), lambda r: as_csv(r, "\t")]),
)
def test_any_tools_rows_come_back_in_every_format(times, form):
    cases = read(form([{"ms": ms, "test": name} for name, ms in times.items()]), key=("test",)).cases
    assert {case.name: case.metrics["ms"] for case in cases} == times


def test_rows_may_be_nested_and_have_several_keys():
    runs = [{"op": "add", "shape": {"n": n}, "time": {"ms": str(n / 2)}, "each": [1, 2]} for n in (1, 2)]
    cases = read({"data": {"runs": runs}}, "data.runs", ("op", "shape.n")).cases
    assert [(c.name, c.metrics) for c in cases] == [
        ("op=add shape.n=1", {"time.ms": 0.5}),
        ("op=add shape.n=2", {"time.ms": 1.0}),
    ]
    assert cases[0].series == {"each": [1, 2]}
    assert [case.name for case in read({"by": {"a": {"ms": 1}, "b": {"ms": 2}}}, "by", ("k",)).cases] == [
        *"ab"
    ]


def test_csv_as_people_save_it():
    text = "Results, of today;;\r\n\r\nversion ; ms;note\r\n3.10; 12.5;\r\n;;\r\n3.1;12,5;x\r\n"
    cases = read(text, key=("version",)).cases
    assert [(case.name, case.metrics["ms"]) for case in cases] == [("3.10", 12.5), ("3.1", 12.5)]


@pytest.mark.parametrize("key", [(), ("test",)])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_log_lines_around_csv_are_no_rows(key, delimiter):
    log = "Test\n" + "Device 0: A100, compute capability 8.0, VMM: yes\n" * 3
    (case,) = read(log + as_csv([{"test": "a", "ms": 1.5}], delimiter) + "done\n", key=key).cases
    assert case.metrics["ms"] == 1.5


def test_google_benchmarks_csv_has_short_rows_for_errors():
    header = "name,iterations,real_time,cpu_time,time_unit,label,error_occurred,error_message,items"
    text = f'Load Average: 0.5, 0.6, 0.7\n{header}\n"a",9,2,2,us,,,,7\n"b",,,,,,true,"no device"\n'
    assert main_values(read(text)) == {"a": 2000, "b": ("error", "no device")}


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        (" \n", (), "empty"),
        ("-----\nBenchmark   Time\nFill/8   3 ns\n", (), "no rows"),
        ('[\n{"ms": 1},\n{"ms": 2}\n', (), "cut off: .* line 4"),
        ('{"t": "a", "ms": 1}\n{"t": "b", "ms": ', ("t",), "cut off: .* line 2"),
        ('{"tool": "x", "note": "fine"}', (), "no metric"),
        (
            "test a ... bench: 250 ns/iter\ntest result: ok. 0 passed; 0 failed\n\n" * 2,
            (),
            "no rows",
        ),
        ("test,ms\na,1", ("tset",), "the nearest is 'test'"),
        ("t,ms\na,1\nb,1,500\nc,2", ("t",), "line 3 has 3 fields"),
        ("t,ms\na,1\nb,1,500", ("t",), "line 3 has 3 fields"),
        ("t,ms\na,1,500\nb,2", ("t",), "line 2 has 3 fields"),
        ('t,ms\n"a,1\nb,2', ("t",), "line 2 has a stray quote"),
        ("t,ms,ms\na,1,2", ("t",), "'ms' twice"),
        ('{"benchmarks": [{"states": 3}]}', (), "looks like the results of nvbench"),
    ],
)
def test_what_cannot_be_read_says_why(text, key, message):
    with pytest.raises(Unreadable, match=message):
        read(text, key=key)


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ('{"ms": 1.5, "t": "a"}\n{"ms": 2.5, "t": "b"}', (), "--take .* as in --results-key t "),
        ("t,n,ms\na,1,1.5\na,2,2.5", ("t",), "--take .* --results-key n "),
        ('{"version": 2, "runs": [{"ms": 1}]}', (), "--results-rows runs"),
        ("t;ms\na;1,500\nb;0,950", ("t",), "1500 or 1.5.* --decimal"),
        ("t;ms;kl\na;1.024;0,5", ("t",), "beside 0,5 .* --decimal"),
        ('{"ms": "1,500"}', (), "--decimal"),
    ],
)
def test_what_is_ambiguous_names_its_flag(text, key, message):
    with pytest.raises(NeedsChoice, match=message):
        read(text, key=key)


def test_choices_apply_to_the_rows_of_each_case():
    text = "t;ms;shape\na;9.000;1,128\nb;7;\na;1,500;\nb;1.024;\na;0,5;"
    cases = read(text, key=("t",), take={"ms": "mean"}, skip=1, decimal="comma").cases
    assert [(case.metrics["ms"], case.series["ms"]) for case in cases] == [
        (1, [9000, 1.5, 0.5]),
        (1024, [7, 1024]),
    ]
    (case,) = read("ms;shape\n1.024;1,128", needed=frozenset(["ms"])).cases
    assert case.metrics == {"ms": 1.024, "shape": "1,128"}
