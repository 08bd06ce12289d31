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


def run_of(folder, name, *flags):
    """Each trial writes its value and its pid to `name`, and reads that back."""
    script = f'f={name}; echo "{{\\"ran\\": $1, \\"pid\\": $$}}" > $f; sleep 1.5; cat $f; echo me $$'
    (folder / "job.sh").write_text(script)
    assert main(["cmd", "sh job.sh {n}", "--metric", r"me=me (\d+)", *flags]) == 0
    trials = load("runs/job").trials.to_pylist()
    counted = [trial for trial in trials if not trial["trial__excluded"]]
    assert all((trial["ran"], trial["pid"]) == (trial["n"], trial["me"]) for trial in counted)
    spans = sorted((trial["trial__started"], trial["trial__ended"]) for trial in counted)
    return len(trials) - len(counted), any(earlier[1] > later[0] for earlier, later in pairwise(spans))


@pytest.mark.parametrize("name", ["model_v1.bin", ".20250101"])
def test_no_name_excuses_a_shared_file(cluster, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run_of(tmp_path, name, "n=1,2,3", "--repeats", "1")


@pytest.mark.parametrize("name", ["out_$1.json", "out_$$.json"])
def test_commands_with_files_of_their_own_stay_parallel(cluster, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert run_of(tmp_path, name, "n=1,2,3,4,5,6", "--repeats", "1") == (0, True)


def test_a_repeat_never_reads_anothers_file(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_of(tmp_path, "out_$1.json", "n=1,2", "--repeats", "4")
