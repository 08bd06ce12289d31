import os
import runpy
import subprocess
import sys

import pytest

from orchestrator import BadInput, load
from tasks.cinn.environment import OWN_PYTHON
from tests.kit import ROOT, raysweep

FILE = ROOT / "sweeps" / "cinn.py"
SWEEP = runpy.run_path(str(FILE))["sweep"]


@pytest.mark.slow
def test_ernie_trains_through_the_whole_engine(paddle_python, tmp_path):
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = raysweep("run", FILE, "--quick", "--repeats", 1, "--out", tmp_path / "run", env=on_cpu)
    assert done.returncode == 0, done.stderr
    assert "/30, loss " in done.stderr and "pays at step" in done.stdout

    run = load(tmp_path / "run")
    eager, static, cinn = run.rows()
    assert [row["status"] for row in run.rows()] == ["ok", "ok", "unsupported"]
    assert (cinn["mean_ms"], cinn["speedup"]) == (None, None)
    assert (eager["model_weights"], eager["trial__start"]) == ("random", "fork")
    assert eager["last_loss"] < eager["first_loss"] / 10
    assert static["speedup"] == pytest.approx(eager["mean_ms"] / static["mean_ms"])
    assert static["loss_gap"] < 1e-4 and static["losses_agree"] is True
    assert (static["output__checked"], static["output__note"]) == (1, None)
    assert run.samples.num_rows == 2 * 2 * 30
    exported = sorted(file.name for file in run.path.glob("artifacts/*/*.csv"))
    assert exported == ["ernie-3.0-nano-zh-eager.csv", "ernie-3.0-nano-zh-static.csv"]


def test_the_driver_loads_neither_paddle_nor_torch():
    code = (
        f"import runpy, sys; runpy.run_path({str(FILE)!r}); print({{'paddle', 'torch'}} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_the_full_grid_has_the_studys_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv(OWN_PYTHON, sys.executable)
    rows = SWEEP.run(out=tmp_path / "run", dry_run=True).rows()
    axes = ("batch_size", "seq_len", "steps", "learning_rate", "weight_decay", "seed", "prim_all")
    assert len(rows) == 9
    assert {tuple(row[axis] for axis in axes) for row in rows} == {(1, 128, 500, 1e-4, 0.01, 42, True)}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"steps": [10]}, "steps must be 11 or more"),
        ({"batch_size": [0]}, "batch_size must be at least 1"),
        ({"dropout": [1.0]}, "dropout must be at least 0 and below 1"),
        ({"learning_rate": [-1.0]}, "learning_rate must be at least 0"),
        ({"mode": ["CINN"]}, "'cinn'"),
        ({"model": ["bert-base-uncased"], "seq_len": [513]}, "at most 512 tokens"),
        ({"model": ["llama"]}, "unknown model 'llama'"),
        ({"model": ["random:"]}, "names no model"),
        ({"model": ["google-bert/bert-base-uncased"]}, "no model folder .* needs hf:"),
        ({"model": [str(ROOT)]}, "has no config.json"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, overrides, words):
    with pytest.raises(BadInput, match=words):
        SWEEP.run(out=tmp_path / "run", quick=True, overrides=overrides)


@pytest.mark.parametrize(("text", "words"), [('{"model_type": "t5"}', "of type t5"), ("[1]", "cannot read")])
def test_a_folder_of_something_else_is_refused(tmp_path, text, words):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(BadInput, match=words):
        SWEEP.run(out=tmp_path / "run", quick=True, overrides={"model": [str(tmp_path)]})
