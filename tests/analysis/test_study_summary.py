"""A summary's tables, from the studies' writer to the terminal and the report."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Sweep, grid
from orchestrator.analysis.study_summary import Block, blocks
from orchestrator.cli.main import main
from tasks.common.tables import paragraphs, table
from tests.report.kit import finished

texts = st.text("a|\\-:<×", min_size=1, max_size=4)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=3))
def test_a_table_is_read_as_it_was_written(rows):
    written = table("Title", [{"x": x, "empty": None, "y|": y} for x, y in rows])
    found = blocks(paragraphs(["Before.", written, table("None", []), "After."]))
    assert found == [Block("Before."), Block("Title", ("x", "y|"), tuple(rows)), Block("After.")]


def test_other_text_stays_as_it_is():
    for text in ("a  1\n\nbb 2", "| a | b |\n|---|---|\n| 1 | 2 | 3 |", "| a |\n| b |"):
        assert blocks(text) == [Block(text)]


def test_the_terminal_and_the_report_lay_a_table_out(tmp_path, capsys):
    text = "Prices:\n| <b>name | cost |\n|:--|--:|\n| a | 1,000 |\n| longer | 2 |\n\nx   1"
    sweep = Sweep(lambda n: {}, grid(n=[1, 2]), minimize="ms", summary=lambda run: text)
    folder, _ = finished(tmp_path, sweep, lambda config, repeat: {"ms": config["n"]})
    assert main(["show", str(tmp_path)]) == 0
    assert "\na        1,000\nlonger       2\n\nx   1\n" in capsys.readouterr().out
    page = folder.report.read_text()
    assert "<h3>Prices</h3>" in page and "<th>&lt;b&gt;name</th>" in page and "<pre>x   1</pre>" in page
    assert '<td>a</td><td class="number">1,000</td>' in page
