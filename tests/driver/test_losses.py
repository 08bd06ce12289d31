"""Results are not written where they would be lost, and nothing large or left over piles up."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from orchestrator import Sweep, grid
from orchestrator.cli.main import main
from orchestrator.driver.session import open_session
from orchestrator.model.scratch import scratch_folder
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.slot import events
from orchestrator.store.folder import Folder


@pytest.mark.parametrize("url", ["s3://bucket/run", "gs://bucket", "file:///tmp/run"])
def test_a_url_is_no_folder(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["cmd", "true", "--out", url]) == main(["show", url]) == 2
    assert capsys.readouterr().err.count("Give a mounted folder") == 2
    assert not list(tmp_path.iterdir())


def test_a_ray_jobs_results_go_outside_the_folder_that_ray_deletes(tmp_path, monkeypatch):
    copy = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_1"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    folder = open_session(Sweep(lambda n: {}, grid(n=1)), Options.checked(out="runs/mine")).folder
    assert folder.path == Path.home() / "runs" / "mine"


@pytest.mark.parametrize(
    "arguments", [["cmd", "true", "@huge.txt"], ["cmd", "true", "@/dev/zero"], ["run", "s.yaml"]]
)
def test_a_huge_file_is_refused_unread(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with open("huge.txt", "wb") as file:
        file.truncate(2**40)
    Path("s.yaml").write_text("server: {command: 'x {trial__port}'}\nload: {rate: 1, prompts: huge.txt}")
    assert main([*arguments, "--dry-run"]) == 2
    assert "larger than the limit" in capsys.readouterr().err


def test_large_artifacts_travel_in_small_parts_and_arrive_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "PART_BYTES", 10)
    files = {"small": b"123456", "next": b"abcdef", "deep/large": bytes(range(35)), "empty": b""}
    finished = events.Finished(Trial("t", "k", {}, 0, "b", Status.OK), b"", dict(files))
    *parts, last = events.in_parts(one for one in [finished])
    assert max(len(part.data) for part in parts) == 10 and sum(map(len, last.artifacts.values())) <= 10
    folder = Folder(tmp_path)
    for part in parts:
        folder.append(f"artifacts/{part.trial}/{part.name}", part.data)
    kept = tmp_path / folder.keep("t", b"", last.artifacts)["trial__artifacts"]
    assert {name: (kept / name).read_bytes() for name in files} == files


def test_the_next_start_removes_a_killed_ones_folders_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "ray-of-somebody-else").mkdir()
    code = "from orchestrator.model.scratch import *\n"
    code += "with scratch_folder('raysweep-') as f: print(f, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as owner:
        theirs = Path(owner.stdout.readline().strip())
        with scratch_folder("raysweep-tune-"):
            assert theirs.exists()
        owner.kill()
    with scratch_folder("raysweep-tune-"):
        assert not theirs.exists()
    assert [entry.name for entry in tmp_path.iterdir()] == ["ray-of-somebody-else"]
