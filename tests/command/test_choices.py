"""`--take`, `--skip` and `--decimal`, and the numbers that must not win."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import grid
from orchestrator.cli.run import load_sweep
from orchestrator.results.cases import by_case
from orchestrator.store.results import result_rows, results_table
from orchestrator.subjects.command import decimals, metrics, reading
from orchestrator.subjects.command.reading import NeedsChoice, NotPrinted, Reading
from orchestrator.subjects.command.result_file import Results
from tests.kit import Bench, command_sweep, on_a_slot


def values(output, pattern=r"took (\S+)", mark=None):
    return metrics.read(output, "", {"t": metrics.pattern("t", pattern)}, mark)[0]["t"]


@pytest.mark.parametrize(
    ("way", "expected"),
    [("median", 2), ("mean", 3), ("p95", 5.6), ("min", 1), ("max", 6), ("sum", 9), ("last", 1)],
)
def test_each_way_to_take(way, expected):
    chosen = reading.wanted(["max", f"ms={way}"], "1")
    columns = {"ms": [90, 2, 6, 1], "step": [0, 1, 2, 3], "total": [7], "op": [*"abcd"]}
    assert chosen.taken(columns) == {"ms": pytest.approx(expected), "step": 3, "total": 7}


def test_only_what_is_needed_and_differs_needs_a_choice():
    plain, skipping = (Reading(skip=skip, needed=frozenset(["ms"])) for skip in (0, 1))
    assert plain.taken({"ms": [2, 2.0], "step": [0, 1]}) == skipping.taken({"ms": [9, 2]}) == {"ms": 2}
    with pytest.raises(NeedsChoice, match="--take ms=HOW"):
        skipping.taken({"ms": [9, 2, 3]})
    with pytest.raises(NotPrinted, match="leaves none"):
        skipping.taken({"ms": [9]})
    assert reading.wanted(["sum"]).taken({"ms": [2, 2]}) == {"ms": 4}


@pytest.mark.parametrize(
    ("output", "mark", "expected"),
    [
        ("took 0,950", None, 0.95),
        ("took 1.234,5", None, 1234.5),
        ("took 1.234.567", None, 1234567),
        ("took 1,234,567", None, 1234567),
        ("took 1'234.5", None, 1234.5),
        ("loss 0,25 took 12.5", None, 12.5),
        ("gpus 0,1 shape (2,35) v1.2.3 from 192.168.100.200, 1,024 rows, took 1.024", None, 1.024),
        ("took 1,500", "point", 1500),
        ("took 1,500", "comma", 1.5),
        ("took 1.024", "comma", 1024),
        ("took 0,950", "point", "0,950"),
    ],
)
def test_decimal_marks(output, mark, expected):
    assert values(output, mark=mark) == [expected]


@pytest.mark.parametrize(
    "output",
    [
        "took 1,500",
        "took 1.024\ntook 0,5",
        "loss: 0,25\ntook 1.024",
        "took 1.024 of 1.234.567",
        "(2,5 s) took 1.024",
    ],
)
def test_an_ambiguous_number_names_the_flag(output):
    with pytest.raises(NeedsChoice, match="--decimal"):
        values(output)


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.sampled_from(["", ","]), st.booleans())
def test_a_number_is_read_right_or_asked_about(digits, places, groups, is_comma):
    text = f"{digits / 10**places:{groups}.{places}f}"
    truth = float(text.replace(",", ""))
    text = text.translate(str.maketrans(".,", ",.")) if is_comma else text
    assert decimals.number("t", text, "comma" if is_comma else "point", None) == truth
    if not decimals.is_ambiguous(text):
        assert decimals.number("t", text, None, None) == truth


def test_a_pattern_takes_a_whole_number_in_one_unit():
    assert values("1.5 ms, 2e-05 ms, -3 ms, 4-5 ms", r"(\d+) ms") == [1.5, 2e-05, -3, 5]
    assert values("took 1,500.5 ms", r"([\d.]+) ms", "point") == [1500.5]
    assert values("took 600 us\ntook 1.2 ms") == [600, 1200]
    assert values("7,8", r",(\d+)") == [8]
    with pytest.raises(NeedsChoice, match="only 0 of 0,950"):
        values("took 0,950 ms", r"took ([\d.]+)")


def test_yaml_takes_from_lines_of_json_and_keeps_the_series(tmp_path):
    lines = [{"step": step, "time": {"ms": ms}} for step, ms in enumerate([900, 50, 52, 6])]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, [*lines, {"done": True}])))
    (tmp_path / "s.yaml").write_text(
        "command: cat log\ntake: {time.ms: median, stp: last}\nskip: 1\nminimize: time.ms"
    )
    (event,) = on_a_slot(load_sweep(str(tmp_path / "s.yaml")))
    assert (event.trial.metrics["time.ms"], "step" in event.trial.metrics) == (50, False)
    assert "--take names stp, which the command did not give" in event.trial.warnings
    assert {one["name"]: one["values"] for one in event.trial.samples}["time.ms"] == [900, 50, 52, 6]


@pytest.mark.parametrize(
    ("require", "good"), [(None, ["2"]), ("t<9", ["2"]), ("t>=0", ["2", "0", "-1", "nan"])]
)
def test_an_impossible_time_is_an_error(tmp_path, require, good):
    times, question = ["2", "0", "-1", "nan"], {"minimize": "t", "require": require}
    sweep = command_sweep(tmp_path, "echo took {v} ms", grid(v=times), question, metrics={"t": r"(\S+) ms"})
    assert [v for v, event in zip(times, on_a_slot(sweep), strict=True) if event.trial.status == "ok"] == good


@pytest.mark.parametrize(
    ("question", "losers"),
    [
        ({}, ["short", "few"]),
        ({"baseline": {"server": "short"}}, ["short", "few"]),
        ({"require": "mean_output_tokens>=1"}, ["few"]),
        ({"each": ["server"]}, []),
    ],
)
def test_a_config_that_did_less_than_a_rival_cannot_win(tmp_path, question, losers):
    servers = {"whole": (10, 160), "nearly": (10, 155), "short": (10, 20), "few": (9, 144)}
    for name, (completed, tokens) in servers.items():
        row = {"completed": completed, "total_output_tokens": tokens, "output_throughput": 9.5}
        (tmp_path / name).write_text(json.dumps(row))
    sweep = command_sweep(
        tmp_path, "cat {server}", grid(server=[*servers]), question, results=Results("stdout")
    )
    with closing(Bench(sweep)) as bench:
        list(bench.run())
    state = by_case(bench.state)
    rows = results_table(state.plan, result_rows(state)).to_pylist()
    assert [row["server"] for row in rows if "it did less" in (row.get("require__failed") or "")] == losers


@pytest.mark.parametrize("results", [None, Results("stdout")])
def test_a_mean_does_not_hide_a_negative_step(tmp_path, results):
    for name, steps in {"warm": [-1, 5, 7], "jump": [5, 7, -6]}.items():
        (tmp_path / name).write_text("\n".join(json.dumps({"step_ms": ms}) for ms in steps))
    keys = {"results": results, "reading": reading.wanted(["mean"], "1")}
    sweep = command_sweep(tmp_path, "cat {f}", grid(f=["warm", "jump"]), {"minimize": "step_ms"}, **keys)
    warm, jump = (event.trial for event in on_a_slot(sweep))
    assert warm.metrics["step_ms"] == 6
    assert jump.error.startswith("step_ms is -6, which is no possible time")


def test_results_without_a_main_metric_are_not_ranked_by_wall_time(tmp_path):
    (tmp_path / "out").write_text('{"mean": {"estimate": 2.5}}')
    sweep = command_sweep(tmp_path, "env V={v} cat out", grid(v=[1, 2]), results=Results("stdout"))
    assert "--maximize (metrics: mean.estimate, wall_s)" in on_a_slot(sweep)[0].trial.readout.open_choice
