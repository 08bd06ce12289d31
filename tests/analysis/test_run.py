import csv
import enum
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, load, plot
from orchestrator.analysis.run import Run
from orchestrator.cli.main import main
from tests.kit import ROOT, folder_with
from tests.report.kit import finished, run_data_of

TIMES = {("a", 1): 10, ("a", 2): 20, ("b", 1): 5, ("b", 2): 40, ("[red]c", 1): 5.001, ("[red]c", 2): 10}
MEMORY = {"a": 10, "b": 50, "[red]c": 60}


def make(path, batches=(1, 2), changed=None):
    def metrics(config, repeat):
        key = config["method"], config["batch"]
        ms = (TIMES | (changed or {})).get(key, 1)
        noise = 1 + 0.001 * (repeat - 1) * len(config["method"]) ** 0.1
        return {"ms": ms * noise, "gb": MEMORY[key[0]]} if ms else {"status": "error"}

    configs = grid(method=list(MEMORY), batch=batches)
    return folder_with(
        path, Sweep(lambda method, batch: {}, configs, baseline={"method": "a"}, minimize="ms"), metrics
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return load(make(tmp_path_factory.mktemp("analysis") / "run"))


def names(rows):
    return [(row["method"], row["batch"]) for row in rows]


def test_the_best_comes_with_those_that_cannot_be_told_from_it(run):
    assert names(run.best()) == [("b", 1), ("[red]c", 1)]
    assert names(run.best("gb<40")) == [("a", 1)]
    assert names(run.best("batch==2 and method != a", maximize="ms")) == [("b", 2)]
    assert run.best("gb<1") == []


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ("__import__('os').system('true')", "cannot read"),
        ("gbs<1", "nearest is 'gb'"),
        ("gb<low", "holds numbers"),
    ],
)
def test_constraints_are_parsed_and_never_run(run, constraint, message):
    with pytest.raises(BadInput, match=message):
        run.rows(constraint)


def test_losses_shares_and_the_front(run):
    assert names(run.slower()) == [("b", 2)]
    (b,) = (row for row in run.by_axis() if row["value"] == "b")
    assert (b["beneficial_share"], b["geometric_mean_speedup"]) == (0.5, pytest.approx(1))
    assert names(run.pareto(minimize=["ms", "gb"])) == [("b", 1), ("a", 1)]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    sweep = Sweep(lambda n: {}, grid(n=range(len(points))))
    run = Run(run_data_of(sweep, lambda config, _: dict(zip("xy", points[config["n"]], strict=True))))
    front = run.pareto(minimize="x", maximize="y")
    expected = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)]
    assert sorted((row["x"], row["y"]) for row in front) == sorted(expected)


def test_show_prints_the_answer_and_keeps_users_text(run, capsys):
    assert main(["show", str(run.path)]) == 0
    text = capsys.readouterr().out
    assert "With batch=1, method=b is 2.0× faster than method=a" in text
    assert "tied with method=[red]c" in text
    assert "\x1b" not in text
    assert main(["show", str(run.path), "--minimize", "ms", "--minimize", "gb", "--where", "batch=1"]) == 0
    assert "Pareto front of ms, gb" in capsys.readouterr().out


@pytest.mark.parametrize(("ms", "status"), [(5, 0), (2, 0), (6, 3), (None, 3)])
def test_compare_exits_3_when_a_config_is_slower_or_broken(run, tmp_path, capsys, ms, status):
    new = make(tmp_path / "new", batches=(1, 3), changed={("b", 1): ms})
    assert main(["compare", str(run.path), str(new)]) == status
    only_old, only_new = capsys.readouterr().out.split("Only in the")[1:]
    assert ("batch=2" in only_old, "batch=3" in only_new) == (True, True)
    (row,) = (row for row in load(new).compare(run) if names([row]) == [("b", 1)])
    assert row["speedup"] == (ms and pytest.approx(5 / ms))


def test_compare_says_what_it_could_not_decide_and_can_fail_on_that(tmp_path, capsys):
    def folder(name, times):
        sweep = Sweep(lambda n: {}, grid(n=["=1"]), minimize="ms")
        return str(folder_with(tmp_path / name, sweep, lambda _, repeat: {"ms": times[repeat]}))

    runs = folder("old", [10.1, 11.3, 9.2]), folder("new", [10.9, 12.4, 9.9])
    assert main(["compare", *runs]) == 0
    assert (
        "Could not decide: the only config is not shown to differ (its time is between"
        in capsys.readouterr().out
    )
    assert main(["compare", *runs, "--fail-if-unclear", "--format", "json"]) == 3
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["verdict"], row["compare__undecided"], row["compare__regression"]) == ("unclear", True, False)
    assert main(["compare", *runs, "--format", "csv"]) == 0
    assert next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["n"] == "'=1"
    assert main(["compare", *runs, "--format", "markdown"]) == 0
    assert capsys.readouterr().out.startswith("**0 regressions in 1 config; 1 undecided.")


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("example", ["kv", "offload"])
def test_the_table_and_the_answer_fit_the_terminal(example, width, capsys, monkeypatch):
    for name, value in {
        "COLUMNS": str(width),
        "TTY_COMPATIBLE": "1",
        "NO_COLOR": "1",
        "TERM": "xterm",
    }.items():
        monkeypatch.setenv(name, value)
    folder = ROOT / "examples" / f"{example}-h100"
    assert main(["show", str(folder)]) == 0
    text = capsys.readouterr().out
    own_lines = [line for line in text.splitlines() if not line.startswith(("oom: ", "skipped: ", "  log: "))]
    assert max(map(len, own_lines)) <= width
    assert "…" not in "".join(own_lines)


def test_an_enum_keeps_its_number_in_the_column_and_is_shown_by_name(tmp_path, capsys):
    Op = enum.Enum("Op", ["ADD", "MUL"])

    def work(op: Op):
        return {}

    plots = [plot.curves("ms", x="op"), plot.bars("ms", only={"op": Op.MUL})]
    sweep = Sweep(work, grid(op=list(Op)), baseline={"op": Op.ADD}, minimize="ms", plots=plots)
    folder, notices = finished(tmp_path, sweep, lambda config, repeat: {"ms": config["op"] + repeat / 999})
    assert [(row["op"], row["op__name"]) for row in load(tmp_path).rows()] == [(1, "ADD"), (2, "MUL")]
    assert main(["show", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "\nMUL " in text and not notices
    assert all("op=MUL is 2.0× slower than op=ADD" in page for page in (text, folder.report.read_text()))
