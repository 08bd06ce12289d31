"""Commands that share a file, and a released folder, on a cluster with several slots."""

from itertools import pairwise

import pytest

from orchestrator import load
from orchestrator.cli.main import main

pytestmark = pytest.mark.slow

SHARES_A_FILE = 'echo "{\\"ran\\": $1}" > result; sleep "$2"; cat result'


@pytest.mark.parametrize(("seconds", "flags"), [(2, []), (0.2, ["--max-parallel", "1"])])
def test_each_config_gets_its_own_result(cluster, tmp_path, monkeypatch, seconds, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text(SHARES_A_FILE)
    assert main(["cmd", f"sh job.sh {{n}} {seconds}", "n=1,2,3", "--repeats", "1", *flags]) == 0
    run = load("runs/job")
    assert [(row["n"], row["ran"]) for row in run.rows()] == [(1, 1), (2, 2), (3, 3)]
    if flags:
        spans = sorted((trial["trial__started"], trial["trial__ended"]) for trial in run.trials.to_pylist())
        assert len(spans) == 3
        assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
