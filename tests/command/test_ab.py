"""`raysweep ab`: its arguments, and its trials on a real slot."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput
from orchestrator.cli import ab
from orchestrator.cli.main import main
from orchestrator.driver.session import open_session
from orchestrator.plan.options import Options
from orchestrator.subjects.command.variants import shortened
from orchestrator.terminal.brief import time_with_interval
from tests.kit import folder_with, job_of, on_a_slot


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configs(*arguments):
    return list(job_of(ab.read(arguments)[0]).plan.configs.values())


def events(*arguments):
    return on_a_slot(ab.read([*arguments, "--cpus", "1"])[0])


def test_an_argument_is_an_axis_only_if_a_command_names_it():
    found = configs("N=1 echo a,b", "n=1,2", "echo {n}")
    assert [(one["variant"], one["n"]) for one in found] == [
        (line, n) for n in (1, 2) for line in ("N=1 echo a,b", "echo {n}")
    ]
    assert configs("true", "false", "t=1,2", "--cpus", "t")[0] == {"variant": "true", "t": 1}
    assert [one["variant"] for one in configs("true", "true")] == ["true", "true #2"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["true"], "two or more commands"),
        (["true", "false", "n=1,2"], "no command names {n}"),
        (["echo ${n}", "echo {{n}}", "n=1,2"], "no command names {n}"),
        (["echo {n}", "true"], "n"),
        (["echo {variant}", "true", "variant=1"], "another name"),
        (["true", "false", "--baseline", "variant=false"], "with the first"),
        (["true", "gzip x | wc"], "shell"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(BadInput) as raised:
        configs(*arguments)
    assert words in str(raised.value)


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=5).map(" ".join), min_size=2, unique=True)
)
def test_shortened_names_stay_apart(lines):
    assert len(set(shortened(lines))) == len(lines)


def test_a_short_command_runs_many_times_and_its_output_is_not_kept():
    short, loud, failing = events("sleep 0.005", "seq 2000000", "sh -c 'seq 99999; echo why >&2; exit 3'")
    times = short.trial.samples[0]["values"]
    assert len(times) > 1
    assert min(times) > 0.005
    assert short.trial.metrics["wall_s"] == pytest.approx(sum(times) / len(times))
    assert len(loud.log) < 5000
    assert loud.log.endswith(b"2000000\n")
    assert failing.trial.error.endswith("exit status 3: why")


def test_a_command_that_cannot_be_repeated_runs_once_in_a_trial():
    for event in events("mkdir {trial__dir}/a", "mkdir {trial__dir}/b"):
        assert event.trial.status == "ok"


def test_output_is_read_if_a_metric_or_a_check_asks_for_it():
    lines = [f"echo {shlex.quote(json.dumps({'ms': ms}))}" for ms in (1, 2)]
    assert [one.trial.metrics["ms"] for one in events(*lines, "--minimize", "ms")] == [1, 2]
    assert [one.trial.metrics["n"] for one in events("echo 3", "echo 4", "--metric", r"n=(\d)")] == [3, 4]
    first, second = events("seq 100000", "seq 100001", "--check-output", "stdout")
    assert first.trial.outputs != second.trial.outputs
    assert len(first.log) < 5000


def test_the_answer_is_short_and_has_units_and_its_folder_is_not_used_again(tmp_path, capsys):
    def metrics(config, repeat):
        return {"wall_s": float(config["variant"].split()[1]) * (1 + repeat / 1000)}

    lines = ["sleep 0.01", "sleep 0.02"]
    folder = folder_with(tmp_path / "run", ab.read(lines)[0], metrics)
    assert main(["show", str(folder)]) == 0
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 10
    assert "10.01 ms" in printed
    assert "`sleep 0.02` is 2.0× slower than `sleep 0.01`" in printed

    assert main(["ab", *lines, "--out", str(folder)]) == 2
    assert "measures afresh" in capsys.readouterr().err


def test_it_asks_for_less_precision_than_a_study_unless_told_otherwise():
    def precision(**options):
        return open_session(ab.read(["true", "false"])[0], Options.checked(**options)).plan.policy.precision

    assert (precision(), precision(precision=0.05), precision(repeats=3)) == (0.1, 0.05, 0.1)


def test_a_wide_interval_is_given_by_its_ends():
    assert time_with_interval(0.01, (0.0098, 0.0102), "s") == "10 ms ±2.0%"
    assert time_with_interval(0.002, (0.0005, 0.008), "ms") == "2 µs [0.5, 8]"
    assert time_with_interval(2.0, None, "s") == "2 s"
