"""This needs a GPU that nothing else is using."""

import shlex
import shutil
import sys

import pytest

from orchestrator import load
from tests.kit import raysweep

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
SCRIPT = """
import sys, time, torch
kept = torch.empty(int(sys.argv[1]) * 2**30, dtype=torch.uint8, device="cuda")
time.sleep(1)
"""


def test_a_command_gets_telemetry_and_is_no_foreigner(tmp_path):
    (tmp_path / "hold.py").write_text(SCRIPT)
    line = f"{shlex.quote(sys.executable)} hold.py {{gib}}"
    done = raysweep("cmd", line, "gib=4,4096", "--repeats", "1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    trials = {trial["gib"]: trial for trial in load(tmp_path / "runs" / "hold").trials.to_pylist()}
    assert (trials[4]["status"], trials[4096]["status"]) == ("ok", "oom")
    assert 4 < trials[4]["gpu__memory_peak_gb"] < 5.5
    assert trials[4]["gpu__energy_j"] > 0
    assert trials[4]["gpu__contamination"] is None
