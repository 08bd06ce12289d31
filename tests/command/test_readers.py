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


def read(data, path=None, key=()):
    return readers.read(data if isinstance(data, str) else json.dumps(data, indent=2), path, key)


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
    with pytest.raises(Unreadable, match="2 runs"):
        read(as_lines([row, row]))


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
    assert [(case.name, case.metrics["ms"]) for case in cases] == [("3.10", 12.5), ("3.1", "12,5")]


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
        ('{"ms": 1.5, "t": "a"}\n{"ms": 2.5, "t": "b"}', (), "as in --results-key t "),
        ("t,n,ms\na,1,1.5\na,2,2.5", ("t",), "2 rows are called 'a'.* --results-key n "),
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
