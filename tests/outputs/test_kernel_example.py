"""examples/kernels, used as a program that writes candidates would."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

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
        assert "SyntaxError" in rows["broken"]["error"] and "result[" in rows["skips_the_mean"]["error"]
        assert rows["built_in"]["speedup"] > 0

        for name in ("broken", "skips_the_mean", "added"):
            shutil.copy(candidates / "built_in.py", candidates / f"{name}.py")
        rows, ran = judged()
        assert ran == {"reference": 2, "broken": 2, "skips_the_mean": 2, "added": 2}
        assert {rows[name]["status"] for name in ran} == {"ok"}

        (candidates / "added.py").write_text("def kernel(x, weight): return x")
        rows, ran = judged()
        assert (ran.keys(), rows["added"]["status"]) == ({"reference", "added"}, "wrong")
