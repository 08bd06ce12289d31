"""What a command's trial sees of its folder."""

import sys
import time

import pytest

from orchestrator.slot.written import FolderWatch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts writes")


def test_writes_are_counted_whatever_becomes_of_the_file(tmp_path):
    (tmp_path / "log").write_text("a\n")
    (tmp_path / "cache").mkdir()
    watch = FolderWatch(str(tmp_path), [str(tmp_path / "cache")])
    (tmp_path / "new").mkdir()
    time.sleep(0.1)
    for name in ("once", "twice", "twice", "gone", "gone", "new/.v1", "new/.v1", "cache/kernel", "part"):
        (tmp_path / name).write_text("x")
    (tmp_path / "part").rename(tmp_path / "moved")
    (tmp_path / "gone").unlink()
    with (tmp_path / "log").open("a") as log:
        log.write("b\n")
    counts = {name: one.count for name, one in watch.finish().items()}
    assert counts == {"once": 1, "twice": 2, "gone": 2, "new/.v1": 2, "part": 1, "moved": 1}


def test_a_file_that_was_read_back_is_known(tmp_path):
    (tmp_path / "read").write_text("old")
    watch = FolderWatch(str(tmp_path))
    time.sleep(0.02)
    (tmp_path / "read").write_text("x")
    (tmp_path / "read").read_text()
    assert watch.finish()["read"].was_read


def test_a_file_elsewhere_is_watched_if_a_script_names_it(tmp_path):
    (tmp_path / "home").mkdir()
    script = f"cc -o {tmp_path}/a.out >../b.txt 2>/dev/null; open('{tmp_path}/c_' + n)".encode()
    watch = FolderWatch(str(tmp_path / "home"), scripts=[script])
    for name in ("a.out", "a.out", "b.txt", "c_1", "other"):
        (tmp_path / name).write_text("x")
    counts = {name: one.count for name, one in watch.finish().items()}
    assert counts == {f"{tmp_path}/a.out": 2, f"{tmp_path}/b.txt": 1}
