import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import BadInput, Sweep, grid, load
from orchestrator.analysis.ranking import pareto
from orchestrator.cli.main import main
from orchestrator.model.plan import Objective
from tests.kit import folder_with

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


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12))
def test_the_front_is_what_nothing_dominates(points):
    front = pareto([{"x": x, "y": y} for x, y in points], [Objective("x", False), Objective("y", True)])
    expected = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)]
    assert sorted((row["x"], row["y"]) for row in front) == sorted(expected)


def test_show_prints_the_answer_and_keeps_users_text(run, capsys):
    assert main(["show", str(run.path)]) == 0
    text = capsys.readouterr().out
    assert "Lowest ms: method=b batch=1" in text
    assert "cannot tell it from: method=[red]c batch=1" in text
    assert "Largest loss: method=b batch=2, 0.500×" in text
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
