import sys

import pytest

from orchestrator.cli.run import load_sweep
from tests.kit import job_of, sweep_of, write_sweep

BODY = """
    SCALE = 2
    def work(n: int):
        import beside_it
        return {"x": SCALE * n}  # a comment
    sweep = Sweep(work, grid(n=[1, 2]))
"""


def source_of(folder, body, helper="VALUE = 1"):
    (folder / "beside_it.py").write_text(helper)
    sweep = load_sweep(str(write_sweep(folder, body, "packed")))
    try:
        return job_of(sweep).settings.task.source
    finally:
        del sys.modules["packed"]


@pytest.mark.parametrize(("old", "new"), [("[1, 2]", "[1, 2, 3]"), ("a comment", "another")])
def test_the_grid_and_comments_are_not_the_tasks_code(tmp_path, old, new):
    assert source_of(tmp_path, BODY).code == source_of(tmp_path, BODY.replace(old, new)).code


@pytest.mark.parametrize(("old", "new"), [("SCALE = 2", "SCALE = 3"), ("* n", "+ n")])
def test_the_body_and_what_it_uses_are(tmp_path, old, new):
    assert source_of(tmp_path, BODY).code != source_of(tmp_path, BODY.replace(old, new)).code


def test_a_module_beside_the_sweep_travels_and_counts_as_code(tmp_path):
    before, after = source_of(tmp_path, BODY), source_of(tmp_path, BODY, "VALUE = 2")
    assert after.beside["beside_it.py"] == b"VALUE = 2"
    assert before.code != after.code


def test_a_sweep_made_by_replace_belongs_to_the_file_that_made_it(tmp_path):
    body = """
        import dataclasses
        def work(n: int): return {}
        sweep = dataclasses.replace(Sweep(work, grid(n=1)), grid=grid(n=2))
    """
    assert sweep_of(tmp_path, body).origin.python_file.parent == tmp_path
