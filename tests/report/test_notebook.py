"""A run in a notebook."""

import base64
import re

from IPython.core.formatters import DisplayFormatter

from orchestrator import Sweep, grid, load
from tests.kit import FROZEN, folder_with


def shown(value):
    return DisplayFormatter().format(value)[0]


def test_a_run_shows_its_answer_its_winners_and_its_main_plot():
    run = load(FROZEN["encoder"])
    page = shown(run)["text/html"]
    assert "mode=cuda_graph is 4.1× faster" in page
    assert "seq_len=512 batch_size=128" in page
    assert base64.b64decode(re.search(r'base64,([^"]+)', page)[1]).startswith(b"<svg")

    words = str(run.conclusion())
    assert "mode=cuda_graph is 4.1× faster" in words
    assert "GroupOutcome" not in words
    assert shown(run.conclusion())["text/plain"] == words
    assert words not in str(run.conclusion(minimize="trial__task_s"))


def test_a_users_text_stays_text(tmp_path):
    sweep = Sweep(lambda tag: {}, grid(tag=["a", "<script>"]), baseline={"tag": "a"}, minimize="ms")
    folder = folder_with(tmp_path / "run", sweep, lambda config, n: {"ms": len(config["tag"]) + n / 100})
    page = shown(load(folder))["text/html"]
    assert "Provisional" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
