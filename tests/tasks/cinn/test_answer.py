import sys
from contextlib import closing
from itertools import count, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Sweep, Unsupported, grid, load
from orchestrator.analysis.study_summary import blocks
from orchestrator.driver.job import expand
from orchestrator.model.output import Output
from orchestrator.model.trial import Exclusion
from orchestrator.plan.options import Options
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Journal
from tasks.cinn import against_eager, environment, summary, train
from tasks.cinn.comparison import break_even_step, largest_gap
from tasks.cinn.losses import check_losses
from tests.kit import trial_of

MODES = {
    "eager": {"mean_ms": 20.0, "compile_s": 0.0, "warmup_s": 1.0, "cinn_kernels": 0},
    "static": {"mean_ms": 25.0, "compile_s": 1.0, "warmup_s": 1.0, "cinn_kernels": 0},
    "cinn": {"mean_ms": 10.0, "compile_s": 30.0, "warmup_s": 2.0, "cinn_kernels": 120},
}


@pytest.fixture
def made(tmp_path, monkeypatch, default_interpreter):
    """A run folder of made-up trials. `edit` may change each, and return its exclusion."""
    monkeypatch.setenv(environment.OWN_PYTHON, sys.executable)  # no trial runs, so any will do

    def make(edit=lambda trial: None, modes=tuple(MODES), **axes):
        sweep = Sweep(train, grid(mode=list(MODES), **axes), baseline={"mode": "eager"}, minimize="mean_ms")
        plan = expand(sweep, Options.checked(repeats=3, overrides={"mode": list(modes)}), "made")
        folder = Folder(tmp_path)
        folder.write_plan(plan)
        with closing(Journal(folder.journal, 0)) as journal:
            for (key, config), repeat in product(plan.configs.items(), range(3)):
                trial = trial_of(plan, key, repeat, **MODES[config["mode"]], start_digest="abc")
                trial.samples.append({"name": "loss", "clock": None, "values": [0.7, 0.5, 0.25]})
                journal.add(trial, edit(trial))
        return load(tmp_path)

    return make


def compared(run):
    return {row["mode"]: against_eager(row, run) for row in run.rows()}


def test_the_table_has_each_mode_of_each_model(made):
    run = made(model=["random:bert-base-uncased", "random:gpt2-medium-en"])
    first, second = blocks(summary(run))
    assert (first.text, second.text) == ("random:bert-base-uncased", "random:gpt2-medium-en")
    assert [list(filter(None, row)) for row in first.rows] == [
        ["eager", "20.00", "1.00×", "0"],
        ["static", "25.00", "0.80×", "slower", "1.0", "never", "0", "0"],
        ["cinn", "10.00", "2.00×", "faster", "30.0", "3110", "120", "0"],
    ]


def test_one_straying_repeat_gives_a_warning(made):
    def stray(trial):
        if (trial.config["mode"], trial.repeat) == ("cinn", 1):
            trial.samples[0]["values"][1] = 0.52

    run = made(stray)
    assert [found["losses_agree"] for found in compared(run).values()] == [True, True, False]
    (warning,) = [line for line in summary(run).splitlines() if line.startswith("Warning")]
    assert "at step 2, cinn differs from eager by 0.02" in warning


def test_losses_are_checked_only_where_they_should_agree():
    eager = {"start": "abc", "recipe": "x", "dropout": 0.0, "losses": [0.7, 0.5]}
    check_losses(eager | {"losses": [0.7, 0.505]}, eager, 0.01)
    with pytest.raises(AssertionError, match=r"at step 2 it is off by 0\.02"):
        check_losses(eager | {"losses": [0.7, 0.52]}, eager, 0.01)
    for change in ({"dropout": 0.1}, {"start": "other"}, {"recipe": "y"}):
        with pytest.raises(Unsupported):
            check_losses(eager | change | {"losses": [9, 9]}, eager, 0.01)


def test_a_wrong_mode_keeps_its_numbers_and_never_pays(made):
    def spoil(trial):
        if trial.config["mode"] == "cinn":
            trial.samples[0]["values"][1] = 0.6
            trial.outputs["loss"] = Output("", "", fault="it is off")

    run = made(spoil)
    assert blocks(summary(run))[0].rows[-1] == ("cinn", "10.00", "2.00×", "wrong", "30.0", "", "120", "0.1")
    assert compared(run)["cinn"]["losses_agree"] is False


def test_a_trial_that_does_not_count_is_not_compared(made):
    def spoil(trial):
        if (trial.config["mode"], trial.repeat) == ("cinn", 1):
            trial.samples[0]["values"] = [9.0]
            return Exclusion("the GPU was shared", gave_up=True)
        return None

    assert compared(made(spoil))["cinn"]["loss_gap"] == 0


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"dropout": [0.1]}, "dropout is on"),
        ({"modes": ["cinn"]}, "there is no eager result"),
        ({"edit": lambda trial: trial.metrics.update(start_digest=trial.config["mode"])}, "same weights"),
        ({"edit": lambda trial: trial.metrics.update(start_digest=f"x{trial.repeat}")}, "same weights"),
    ],
)
def test_losses_that_cannot_agree_are_not_compared(made, how, words):
    run = made(**how)
    assert (compared(run)["cinn"]["loss_gap"], compared(run)["cinn"]["losses_agree"]) == (None, None)
    assert words in summary(run).splitlines()[-1]


curves = st.lists(st.lists(st.floats(0, 9), min_size=4, max_size=4), min_size=1, max_size=3)


@given(curves, curves)
def test_the_gap_is_the_largest_of_any_pair(ours, eager):
    gap = largest_gap(list(product(ours, eager)))
    at = [max(abs(a[step] - b[step]) for a, b in product(ours, eager)) for step in range(4)]
    assert gap.size == max(at) == at[gap.step - 1]


@given(st.integers(1, 50), st.integers(1, 50), st.integers(0, 9), st.integers(0, 3), st.integers(0, 3))
def test_break_even_is_where_the_clocks_cross(ms, saved, compile_s, warmup_s, eager_warmup_s):
    row = {"mean_ms": ms, "compile_s": compile_s, "warmup_s": warmup_s, "verdict": "faster"}
    eager = {"mean_ms": ms + saved, "compile_s": 0, "warmup_s": eager_warmup_s}

    def elapsed(of, step):
        return 1000 * (of["compile_s"] + of["warmup_s"]) + (step - 10) * of["mean_ms"]

    assert break_even_step(row, eager) == next(n for n in count(10) if elapsed(row, n) <= elapsed(eager, n))
    assert break_even_step(row | {"verdict": "unclear"}, eager) is None
