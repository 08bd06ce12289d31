"""JSON, units and result files in a command's output, and flags in its line."""

import json
import shlex
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import grid
from orchestrator.cli.main import main
from orchestrator.cli.run import load_sweep
from orchestrator.measure.recorder import recorder
from orchestrator.results.cases import by_case
from orchestrator.subjects.command import checked_output, metrics, printed_json
from orchestrator.subjects.command.reading import Reading
from orchestrator.subjects.command.result_file import Results
from orchestrator.subjects.command.template import parse
from tests.kit import Bench, command_sweep, job_of, on_a_slot


@pytest.fixture(autouse=True)
def fresh_recorder(monkeypatch):
    monkeypatch.setattr(recorder, "warnings", [])
    monkeypatch.setattr(recorder, "readout", None)


@pytest.mark.parametrize(
    ("output", "expected", "note"),
    [
        ('{\n  "ms": 12.5\n}\n', {"ms": [12.5]}, None),
        ('[{"ms": 12.5}]', {"ms": [12.5]}, None),
        (
            '[INFO] go\n{\n "ms": 12.5,\n "w": [\n  {"ms": 70}\n ]\n}\nbye',
            {"ms": [12.5], "w": ["[{'ms': 70}]"]},
            "'w'",
        ),
        ('{"ms": 1}\n{"ms": 2}\n{"not json\n', {"ms": [1, 2]}, None),
        ('[\n{"ms": 1},\n{"ms": 2}\n]', {"ms": [1, 2]}, None),
        ('{"ms": 1}{"kl": 2} {"n": null}', {"ms": [1], "kl": [2], "n": [None]}, None),
        ('{"event": "start"}\n{"ms": 1}\n{"ms": 9} was a guess', {"ms": [1]}, None),
    ],
)
def test_json_is_read_whole_and_nested_rows_get_a_note(output, expected, note):
    assert printed_json.columns(output, Reading()) == expected
    assert [note in warning for warning in recorder.warnings] == ([True] if note else [])


def test_a_checked_output_leaves_out_whole_documents_and_units():
    patterns = {"t": metrics.pattern("t", r"took (\S+) (?P<unit>\w+)")}
    output = 'a\n{\n "t": 1\n}\ntook 3 ms\n{"sum": 7}\n{"t": 2}'
    assert checked_output.without_metrics(output, patterns, "t") == 'a\ntook <t>\n{"sum": 7}'


@pytest.mark.parametrize(
    ("name", "pattern", "output", "value", "unit"),
    [
        ("t", r": (\S+ \w+)", "best of 5: 1.2 msec per loop", 0.0012, "s"),
        ("t", r": (\S+) (?P<unit>\w+)", "best of 5: 600 usec per loop", 0.0006, "s"),
        ("step_ms", r"(\S+)$", "1,250.5\N{MICRO SIGN}s", 1.2505, "ms"),
        ("size", r"(.+)", "1.5 KiB", 1536, "B"),
        ("rate", r"(\S+)", "4.00s/it", 0.25, "it/s"),
        ("rate", r"(?P<unit>\S+)=(\S+)", "tok/s=3", 3, "tok/s"),
        ("t", r"took (\S+)", "took 600 usec", 600, "usec"),
        ("t", r"took (\S+) ms", "took 600 ms", 600, None),
        ("t", r"mean (\S+)", "mean 4.2 min 3.9", 4.2, None),
        ("model", r"(.+)", "7B", "7B", None),
    ],
)
def test_a_pattern_captures_a_unit(name, pattern, output, value, unit):
    values, units = metrics.read(output, "", {name: metrics.pattern(name, pattern)})
    assert (values[name], units.get(name)) == ([value], unit)


def test_an_axis_switches_a_flag_or_stands_for_several_words():
    task = parse("run -v {fused?--fused} '{fast?-O3 -g}' {more...} {one}")
    assert (task.axes, task.warnings) == (["fused", "fast", "more", "one"], [])
    off = {"fused": "off", "fast": 0, "more": "", "one": ""}
    on = {"fused": "True", "fast": 1, "more": "--shape 2 '4 $X' {one};", "one": "a b"}
    assert task.arguments(off) == ["run", "-v", ""]
    assert task.arguments(on) == [
        "run",
        "-v",
        "--fused",
        "-O3",
        "-g",
        "--shape",
        "2",
        "4 $X",
        "{one};",
        "a b",
    ]


@given(st.lists(st.text()))
def test_quoted_words_arrive_as_typed(words):
    assert parse("run {w...}").arguments({"w": shlex.join(words)}) == ["run", *words]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run {f?--fused}", "f=on,maybe"], "on or off, not 'maybe'"),
        (["run {f...}", "f=it's"], "cannot split"),
        (["run --x={f...}", "f=1"], "a word of its own"),
        (["run {f?-a -b}", "f=1"], "in quotes"),
        (["sh -c {f...}", "f=1"], "as code"),
        (["run", "--results-key", "test"], "need --results"),
        (["run", "--results", "stdout", "--results-key", "test"], "minimize or maximize"),
        (["run", "--results", "{trial__dir}/out.json"], "must name it too"),
        (["run", "--results", "stdout", "--check-output", "stdout"], "cannot be checked"),
        (["run", "--results", ""], "empty"),
        (["run", "--take", "ms=medain"], "the nearest is 'median'"),
        (["run", "--take", "min", "--take", "max"], "both min and max"),
        (["run", "--skip", "1.5"], "a whole number"),
        (["run", "--decimal", ","], "point or comma"),
    ],
)
def test_bad_input_is_refused(arguments, message, capsys, tmp_path):
    assert main(["cmd", *arguments, "--dry-run", "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err


WRITER = """import sys
how = sys.argv[1]
if how != "nothing":
    with open("out.csv", "a" if how == "append" else "w") as file:
        file.write(("" if how == "append" else "test,ms\\n") + f"{how},{len(how)}\\n")
sys.exit(how == "fail")
"""


def test_a_result_file_is_kept_and_never_stale(tmp_path):
    (tmp_path / "write.py").write_text(WRITER)
    line = f"{shlex.quote(sys.executable)} write.py {{how}}"
    configs, results = grid(how=["write", "nothing", "append", "fail"]), Results("out.csv", key=("test",))
    sweep = command_sweep(tmp_path, line, configs, {"minimize": "ms"}, results=results)
    assert job_of(sweep).subject.shared_file
    wrote, stale, appended, failed = on_a_slot(sweep)
    assert wrote.artifacts == {"out.csv": b"test,ms\nwrite,5\n"}
    assert [(case.name, case.metrics) for case in wrote.trial.readout.cases] == [("write", {"ms": 5})]
    assert stale.trial.error.startswith("cannot read out.csv: the command did not write it")
    assert (stale.trial.readout, stale.artifacts) == (None, {})
    assert [case.name for case in appended.trial.readout.cases] == ["append"]
    assert (failed.trial.status, failed.trial.readout, list(failed.artifacts)) == ("error", None, ["out.csv"])


def test_debug_prints_the_cases_of_a_yaml_sweep(tmp_path, capsys):
    (tmp_path / "in.json").write_text(json.dumps({"runs": [{"op": "a", "n": 1, "ms": 2.5}]}))
    text = "command: cat in.json\nresults: stdout\nresults_rows: runs\nresults_key: [op, n]\nminimize: "
    (tmp_path / "sweep.yaml").write_text(text + "ms")
    assert main(["run", str(tmp_path / "sweep.yaml"), "--debug"]) == 0
    assert "case__name=op=a n=1\n  ms = 2.5" in capsys.readouterr().out
    (tmp_path / "sweep.yaml").write_text(text + "us")
    assert main(["run", str(tmp_path / "sweep.yaml"), "--debug"]) == 1
    assert "the command gave no us, only ms, wall_s" in capsys.readouterr().err


CLIENT = """import json, sys, urllib.request
urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/").close()
json.dump({"completed": 4, "failed": 0, "output_throughput": 9.5}, open(sys.argv[2], "w"))
"""


def test_a_servers_client_may_write_results(tmp_path):
    (tmp_path / "client.py").write_text(CLIENT)
    (tmp_path / "sweep.yaml").write_text(
        f"server:\n  command: {sys.executable} -m http.server {{trial__port}} --bind 127.0.0.1\n  ready: /\n"
        f"command: {sys.executable} client.py {{trial__port}} {{trial__dir}}/out.json {{users}}\n"
        "results: '{trial__dir}/out.json'\ngrid: {users: [1, 2]}"
    )
    with closing(Bench(load_sweep(str(tmp_path / "sweep.yaml")))) as bench:
        assert all("out.json" in event.artifacts for event in bench.run())
    judged = by_case(bench.state)
    one, other = judged.history.counted()
    assert (judged.plan.question.objective.metric, one.metrics["output_throughput"]) == (
        "output_throughput",
        9.5,
    )
    assert one.columns["trial__process"] != other.columns["trial__process"]  # as it has no reset
