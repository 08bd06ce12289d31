import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator import BadInput
from tasks.encoder import summary
from tasks.encoder.answer import ladder

FILE = Path(__file__).parents[3] / "sweeps" / "encoder.py"
SWEEP = runpy.run_path(str(FILE))["sweep"]


@pytest.mark.slow  # starts Ray, and a launcher that imports torch and transformers
def test_the_quick_preset_ends_with_advice(tmp_path):
    run = SWEEP.run(out=tmp_path / "run", quick=True, repeats=1, overrides={"dtype": ["fp32"]})
    rows = run.rows()
    assert [(row["status"], row["model_weights"], row["trial__start"]) for row in rows] == 2 * [
        ("ok", "pretrained", "fork")
    ]
    best = max(rows, key=lambda row: row["tokens_per_s"])
    assert summary(run).startswith("What to deploy for seq_len=32:\n| choice | batch_size |")
    assert f"| best | {best['batch_size']} |" in summary(run)


def test_the_driver_loads_no_torch():
    code = f"import runpy, sys; runpy.run_path({str(FILE)!r}); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=FILE.parents[1], text=True) == "False\n"


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"batch_size": [0]}, "batch_size must be 1 or more"),
        ({"seconds": [0]}, "seconds must be"),
        ({"dtype": ["half"]}, "'bf16'"),
        ({"model": ["random:mmbert-base"], "seq_len": [9000]}, "at most 8192 tokens"),
        ({"model": ["mmBERT-base"]}, "built-in shapes are"),
        ({"model": ["./nowhere"]}, "no model folder"),
        ({"padding": ["sorted"]}, "needs texts=FILE"),
        ({"texts": ["nowhere.txt"]}, "cannot read texts .* No such file"),
        ({"texts": [__file__], "model": ["random:modernbert-base"]}, "has no tokenizer"),
        ({"texts": [__file__], "batch_size": [999]}, "needs at least as many texts"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, overrides, words):
    with pytest.raises(BadInput, match=words):
        SWEEP.run(out=tmp_path / "run", quick=True, overrides=overrides)


def test_the_ladder_holds_the_best_config_under_every_limit():
    rng = random.Random(0)
    for _ in range(100):
        rows = [{"tokens_per_s": rng.random(), "p99_ms": rng.randrange(1, 9)} for _ in range(8)]
        steps = ladder(sorted(rows, key=lambda row: -row["tokens_per_s"]), "p99_ms")
        for limit in {row["p99_ms"] for row in rows}:
            best = max((row for row in rows if row["p99_ms"] <= limit), key=lambda row: row["tokens_per_s"])
            assert next(step for step in steps if step["p99_ms"] <= limit) is best
