"""Errors in Python name its arguments."""

import re

import pytest

from orchestrator import BadInput, Sweep, ab, grid, load
from orchestrator.plan.python_words import with_arguments
from tests.kit import FROZEN

SWEEP = Sweep(lambda n: {}, grid(n=[1, 2]))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("--repeats 0: too few", "repeats=0: too few"),
        (
            "Use a new --out, or pass --allow-changes to mix",
            "Use a new out=, or pass allow_changes=True to mix",
        ),
        ("With --tolerance 0 it goes on.", "With tolerance=0 it goes on."),
        ("such as --git v1.0..HEAD", "such as git='v1.0..HEAD'"),
        ("pass --max-parallel N if", "pass max_parallel=N if"),
        ("`git fetch --quick` and 'bench --out x'", "`git fetch --quick` and 'bench --out x'"),
        ("--no-such-flag 3", "--no-such-flag 3"),
    ],
)
def test_flags_become_arguments(text, wanted):
    assert with_arguments(text) == wanted


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeats": 0}, "repeats=0"),
        ({"build": "make"}, "build= is for revisions; add git="),
        ({"sample": 1, "search": 1}, "sample= or search="),
        ({"quick": True}, "quick=True"),
        ({"bisect": True}, "bisect=True"),
    ],
)
def test_a_sweep_names_no_flag(tmp_path, options, words):
    with pytest.raises(BadInput, match=words) as raised:
        SWEEP.run(tmp_path / "run", **options)
    assert "--" not in str(raised.value)


def test_a_run_names_no_flag():
    with pytest.raises(BadInput, match="ignore="):
        load(FROZEN["kv"]).compare(load(FROZEN["encoder"]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ab(dict, list), "by name"),
        (lambda: ab(old=dict), "two or more"),
        (lambda: ab(old=dict, new={}), "new= is no function"),
        (lambda: ab(old=dict, new=lambda x: x), "inputs="),
        (lambda: ab(old=dict, new=list, inputs=(1,)), "inputs= takes a function"),
        (lambda: ab(old=dict, new=list, repeats=0), "repeats=0"),
        (lambda: ab(old=dict, new=list, mode="gpu"), "mode"),
        (lambda: ab(old=dict, new=list, max_seconds=0), "max_seconds"),
    ],
)
def test_ab_refuses_bad_arguments_at_once(call, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=re.escape(words)):
        call()
