"""A user's own `tasks` beside raysweep's, with raysweep installed as a checkout is, and as a wheel is."""

import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.kit import ROOT, raysweep

MINE = """
from tasks.common.dtypes import long_name
from tasks.common.helper import double

def work(size: int):
    return {"doubled": double(size), "name": long_name("bf16")}
"""
SWEEP = """
from orchestrator import Sweep, grid
from tasks.mine import work

sweep = Sweep(work, grid(size=[21]))
"""
ON_A_SLOT = """
from orchestrator.cli.run import load_sweep
from kit import on_a_slot

(event,) = on_a_slot(load_sweep("project/study.py"))
print(event.trial.error, event.trial.metrics)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("install", ["editable", "wheel"])
def test_their_module_imports_in_the_driver_and_in_a_trial(tmp_path, install):
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/python*/site-packages")
    folders = [sysconfig.get_path("purelib")]
    if install == "editable":
        folders.insert(0, str(ROOT))
    else:
        for package in ("orchestrator", "tasks"):
            shutil.copytree(ROOT / package, site / package)
    (site / "paths.pth").write_text("\n".join(folders))
    shutil.copy(ROOT / "tests" / "kit.py", site)
    helper = "def double(size):\n    return 2 * size\n"
    write(tmp_path / "project", {"study.py": SWEEP, "tasks/mine.py": MINE, "tasks/common/helper.py": helper})

    command = [tmp_path / "env" / "bin" / "python", "-c", ON_A_SLOT]
    env = os.environ | {"PYTHONPATH": ""}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == "None {'doubled': 42, 'name': 'bfloat16'}\n", done.stderr


@pytest.mark.parametrize(
    ("theirs", "sweep", "remedy"),
    [
        ("tasks/__init__.py", "kv", "Delete that file"),
        ("tasks.py", "encoder", "Rename it"),
        ("tasks/common.py", "offload", "Rename it"),
        ("tasks/__init__.py", "study.py", "Delete that file"),
    ],
)
def test_a_study_names_the_file_that_hides_it(tmp_path, theirs, sweep, remedy):
    write(tmp_path, {theirs: "", "study.py": "from tasks.kv import kv"})
    done = raysweep("run", sweep, "--dry-run", cwd=tmp_path, env=os.environ | {"COLUMNS": "999"})
    assert done.returncode == 2
    assert f"but {Path(tmp_path, theirs).resolve()} hides it. {remedy}" in done.stderr


def test_a_folder_that_merges_hides_nothing(tmp_path):
    write(tmp_path, {"tasks/mine.py": ""})
    assert "Would run" in raysweep("run", "encoder", "--dry-run", cwd=tmp_path).stdout
