"""The steps of the example workflow for GitHub Actions."""

import os
import re
import subprocess

import pytest
import yaml

from tests.environments.kit import Repo
from tests.kit import ROOT

WORKFLOW = yaml.safe_load((ROOT / "examples/ci/benchmark.yml").read_text())


def run(step, folder, **variables):
    return subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=os.environ | variables).returncode


def test_only_the_pull_requests_own_change_is_compared(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("One", {"a": "1"})
    repo.git("checkout", "-b", "proposed")
    proposed = repo.commit("Proposed", {"b": "1"})
    repo.git("checkout", "main")
    repo.commit("Merged meanwhile", {"c": "1"})
    _, merge, compare, _ = WORKFLOW["jobs"]["benchmark"]["steps"]
    assert run(merge, repo.path, PROPOSED=proposed) == 0
    assert repo.git("diff", "--name-only", *re.search(r"--git (\S+),(\S+)", compare["run"]).groups()) == "b"


@pytest.mark.parametrize("result", ["success", "failure", "skipped", "cancelled"])
def test_the_gate_passes_only_a_benchmark_that_ran(result, tmp_path):
    gate = WORKFLOW["jobs"]["gate"]
    assert (WORKFLOW[True], gate["if"]) == ("pull_request_target", "always()")  # YAML reads `on` as true
    assert (run(gate["steps"][0], tmp_path, RESULT=result) == 0) == (result == "success")
