"""`show` of a folder of runs, and `stop`."""

import getpass
import json
import os
import subprocess
import time

import pytest

from orchestrator import Sweep, grid
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.store import running, tables
from orchestrator.store.folder import Folder
from tests.kit import folder_with

SWEEP = Sweep(lambda n: {}, grid(n=[1, 2]), baseline={"n": 1}, minimize="ms")


def made(path, **snapshot):
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Folder(folder_with(path, SWEEP, lambda config, repeat: {"ms": config["n"] + repeat / 1000}))
    if snapshot:
        running.write(folder, running.Snapshot(6, 8, 70, True, **snapshot))
    return folder


def test_runs_are_listed_with_their_state_owner_age_and_answer(tmp_path, capsys):
    done = made(tmp_path / "team" / "done")
    tables.write(done, RunData.read(done).tables)
    os.utime(done.journal, (0, time.time() - 7300))
    made(tmp_path / "stopped")
    made(tmp_path / "far", host="node7")
    made(tmp_path / "killed", pid=1)
    made(tmp_path / "broken").manifest.write_text("{")
    (tmp_path / "notes").mkdir()

    assert main(["show", str(tmp_path), "--format", "json"]) == 0
    rows = {row["run"]: row for row in json.loads(capsys.readouterr().out)}
    states = {"team/done": "finished", "far": "running", "broken": "unreadable"}
    assert {name: row["state"] for name, row in rows.items()} == states | {
        s: s for s in ("stopped", "killed")
    }
    assert rows["far"]["answer"].startswith("Provisional: ")

    assert main(["show", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1].startswith(f"team/done finished {getpass.getuser()} 2 h n=2 is 2.0× slower")
    assert any(line.startswith("far running on node7") for line in lines)
    assert main(["show", str(tmp_path), "--winners"]) == 2
    assert main(["show", str(tmp_path / "notes")]) == 2


def test_stop_names_the_node_of_a_sweep_that_runs_elsewhere(tmp_path, capsys):
    assert main(["stop", str(made(tmp_path / "far", host="node7", pid=77).path)]) == 2
    assert "runs on node7, as process 77" in capsys.readouterr().err
    assert main(["stop", str(tmp_path)]) == 2
    assert "not a run folder" in capsys.readouterr().err


@pytest.mark.parametrize(("is_locked", "status"), [(False, 0), (True, 2)])
def test_stop_spares_a_process_that_only_has_the_drivers_number(tmp_path, is_locked, status):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        folder = made(tmp_path / "run", pid=bystander.pid)
        with (folder if is_locked else made(tmp_path / "other")).locked():
            assert main(["stop", str(folder.path)]) == status
    assert bystander.returncode == 0
