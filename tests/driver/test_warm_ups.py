"""Compiler caches in whole sweeps, on a cluster with several slots."""

import pytest

from orchestrator import load
from orchestrator.cli.main import main

pytestmark = pytest.mark.slow

COMPILES = (
    "f=$TRITON_CACHE_DIR/$1; if [ -e $f ]; then echo took 2; else sleep 1; mkdir -p $f; echo took 20; fi"
)


@pytest.mark.parametrize(("flags", "seconds", "word"), [([], 2, "warm"), (["--cold"], 20, "cold")])
def test_the_answer_is_warm_or_cold_and_says_so(cluster, tmp_path, monkeypatch, capfd, flags, seconds, word):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text(COMPILES)
    line = f"TRITON_CACHE_DIR={tmp_path}/cache sh job.sh {{n}}"
    assert (
        main(["cmd", line, "n=1,2", "--metric", r"s=took (\d+)", "--minimize", "s", "--repeats", "3", *flags])
        == 0
    )
    run, said = load("runs/job"), "".join(capfd.readouterr())
    assert [row["s"] for row in run.rows()] == pytest.approx([seconds] * 2)
    assert run.trials.num_rows == (6 if flags else 8)
    assert f"The figures are {word}" in said and "still changed" not in said
