import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator import Sweep, grid, load
from orchestrator.analysis.formats import as_csv, markdown_table
from orchestrator.cli.main import main
from orchestrator.model.question import Metric
from orchestrator.subjects.served.load.search import rung
from orchestrator.terminal.columns import estimate
from tests.kit import folder_with

TIMES = {"=1+1": 3.0, "a|b <i>é</i>": 1 / 3, "-x": 2.0, "failed": None}


@pytest.fixture
def show(tmp_path, capsys):
    def metrics(config, repeat):
        ms = TIMES[config["method"]]
        return {"ms": ms, "@gain": -ms, "loss": math.nan, "gb": 1 + (ms == 2)} if ms else {"status": "error"}

    sweep = Sweep(lambda method: {}, grid(method=list(TIMES)), baseline={"method": "=1+1"}, minimize="ms")
    path = folder_with(tmp_path / "run", sweep, metrics)

    def show(*arguments):
        assert main(["show", str(path), "--format", *arguments]) == 0
        return capsys.readouterr().out

    return show


def test_json_is_strict_and_holds_every_column_at_full_precision(show, tmp_path):
    rows = json.loads(show("json"), parse_constant=pytest.fail)
    assert rows == [row | {"loss": None} for row in load(tmp_path / "run").rows()]
    assert json.loads(show("json", "--where", "ms>9")) == []


def test_one_goal_sorts_and_two_give_the_front(show):
    def methods(*arguments):
        return [row["method"] for row in json.loads(show("json", *arguments))]

    assert methods("--maximize", "ms") == ["=1+1", "-x", "a|b <i>é</i>", "failed"]
    assert methods("--minimize", "ms", "--maximize", "gb") == ["a|b <i>é</i>", "-x"]


def test_csv_guards_text_and_leaves_numbers(show):
    rows = list(csv.DictReader(io.StringIO(show("csv"))))
    assert [row["method"] for row in rows] == ["'=1+1", "a|b <i>é</i>", "'-x", "failed"]
    assert [row["'@gain"] for row in rows] == ["-3.0", repr(-1 / 3), "-2.0", ""]


@given(st.lists(st.text('=+-@ \t\r\n;,"a1', max_size=6), min_size=2, max_size=2, unique=True))
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_at(texts):
    written = as_csv([dict(zip(texts, reversed(texts), strict=True))], texts)
    for delimiter in ",;\t":
        cells = [
            cell for row in csv.reader(io.StringIO(written, newline=""), delimiter=delimiter) for cell in row
        ]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    rows = [[cell.replace("'", "") for cell in row] for row in csv.reader(io.StringIO(written, newline=""))]
    assert rows == [texts, texts[::-1]]


def test_markdown_has_the_table_and_the_answer(show):
    html = MarkdownIt().enable("table").render(show("markdown"))
    assert "<td>a|b &lt;i&gt;é&lt;/i&gt;</td>" in html
    assert "9.000× [9.000, 9.000]" in html
    assert "<p><strong>method=a|b &lt;i&gt;é&lt;/i&gt; is 9.0× faster than method==1+1" in html


@given(st.text("|\\`*_[]()<>&;~#!a1 ", min_size=1, max_size=8))
def test_markdown_cells_show_their_text(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown_table(["x"], [False], [[text]]))
    (_, cell) = (token.children for token in tokens if token.type == "inline")
    assert {child.type for child in cell} <= {"text"}
    assert "".join(child.content for child in cell) == " ".join(text.split())


@pytest.mark.parametrize(
    ("step", "shown"), [(0, "1,000"), (0.2, "1,000 ±0.05%"), (0.002, "1,000 ±0.0005%"), (20, "1,000 ±5.0%")]
)
def test_the_terminal_rounds_no_interval_to_zero(tmp_path, capsys, step, shown):
    sweep = Sweep(lambda n: {}, grid(n=[1]), minimize="ms")
    path = folder_with(tmp_path / "run", sweep, lambda _, repeat: {"ms": 1000.0 + step * (repeat - 1)})
    assert main(["show", str(path)]) == 0
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.split()[:2] == ["ok", "3"])
    assert row.rstrip().endswith(shown)


def test_a_wide_interval_is_written_like_its_estimate():
    assert estimate(5504.2, 3591.7, 8434.9) == "5,504 [3,590, 8,430]"
    assert estimate(1.072, 0.5791, 1.984) == "1.072 [0.579, 1.98]"


def test_a_capacity_that_repeats_exactly_shows_its_one_sided_interval(tmp_path, capsys):
    sweep = Sweep(lambda n: {}, grid(n=[1]), maximize="capacity_per_s")
    step = {"metrics": {"capacity_per_s": Metric("capacity_per_s", resolution=math.log(2) / 16)}}
    path = folder_with(tmp_path / "run", sweep, lambda *_: {"capacity_per_s": rung(23)}, plan_fields=step)
    assert main(["show", str(path)]) == 0
    assert "2.768 [2.768, 2.89]" in capsys.readouterr().out
