"""examples/kernels, used as a program that writes candidates would, and as one that takes its table."""

import importlib
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

from benchmarks.local_cluster import LocalCluster
from orchestrator import load
from tests.kit import ROOT, raysweep


@pytest.mark.slow  # three sweeps
def test_only_new_and_edited_candidates_run_again(tmp_path):
    candidates = shutil.copytree(ROOT / "examples" / "kernels", tmp_path / "kernels") / "candidates"
    (candidates / "broken.py").write_text("def kernel(:")
    seen = set()

    def judged():
        """Return the rows by their file's stem, and how many trials of each have run since the last time."""
        words = [
            "run",
            "kernels/judge.py",
            "shape=64x512",
            "--repeats",
            "2",
            "--out",
            "run",
            "--format",
            "json",
        ]
        done = raysweep(*words, cwd=tmp_path, env=os.environ | cluster.env)
        trials = [
            trial for trial in load(tmp_path / "run").trials.to_pylist() if trial["trial__id"] not in seen
        ]
        seen.update(trial["trial__id"] for trial in trials)
        rows = {Path(row["candidate"]).stem: row for row in json.loads(done.stdout)}
        return rows, Counter(Path(trial["candidate"]).stem for trial in trials)

    with LocalCluster() as cluster:
        cluster.head(gpus=0, cpus=1)
        rows, _ = judged()
        assert {name: row["status"] for name, row in rows.items()} == {
            "reference": "ok",
            "broken": "error",
            "built_in": "ok",
            "skips_the_mean": "wrong",
            "triton_rows": "unsupported",
        }
        assert "SyntaxError" in rows["broken"]["error"] and "in timed call" in rows["skips_the_mean"]["error"]
        assert rows["built_in"]["speedup"] > 0

        for name in ("broken", "skips_the_mean", "added"):
            shutil.copy(candidates / "built_in.py", candidates / f"{name}.py")
        rows, ran = judged()
        assert ran == {"reference": 2, "broken": 2, "skips_the_mean": 2, "added": 2}
        assert {rows[name]["status"] for name in ran} == {"ok"}

        (candidates / "added.py").write_text("def kernel(x, weight): return x")
        rows, ran = judged()
        assert (ran.keys(), rows["added"]["status"]) == ({"reference", "added"}, "wrong")


@pytest.mark.parametrize("size", [(40, 72, 50), (3, 130, 64), (300, 300, 300)])
def test_the_tuned_product_takes_the_nearest_row_and_is_right(size, monkeypatch):
    """Without a GPU it needs Triton and TRITON_INTERPRET=1."""
    if not torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs a GPU")
    monkeypatch.syspath_prepend(ROOT / "examples" / "kernels")
    module, used = importlib.import_module("matmul"), []
    real = module.matmul
    monkeypatch.setattr(
        module, "matmul", lambda a, b, **knobs: used.append(knobs["BM"]) or real(a, b, **knobs)
    )
    knobs = {"impl": "triton", "BN": 32, "BK": 32, "GROUP": 8, "num_warps": 4, "num_stages": 2}
    rows = [{"shape": "4x128x64", "BM": 16} | knobs, {"shape": "64x64x64", "BM": 32} | knobs]
    tuned = module.Tuned([*rows, {"shape": "512x512x512", "impl": "torch"}])
    (m, n, k), device = size, "cuda" if torch.cuda.is_available() else "cpu"
    a, b = torch.randn(m, k, device=device).half(), torch.randn(k, n, device=device).half()
    torch.testing.assert_close(tuned(a, b).float(), a.float() @ b.float(), rtol=1e-2, atol=5e-2)
    assert used == {40: [32], 3: [16], 300: []}[m]
