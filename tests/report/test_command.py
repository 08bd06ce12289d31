import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from orchestrator import load, plot
from orchestrator.analysis.run_data import RunData
from orchestrator.cli.main import main
from orchestrator.report import failures, provenance
from orchestrator.store.folder import Folder
from tests.kit import folder_with, raysweep, write_sweep
from tests.report.browsing import EXAMPLES
from tests.report.kit import MARKUP, awkward, finished, study, study_outcome


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda folder: folder.name)
def test_an_example_is_a_finished_run(example):
    assert RunData.read(Folder(example)).finished


def test_a_run_ends_with_a_report_that_the_folder_alone_rebuilds(tmp_path):
    file = write_sweep(
        tmp_path,
        """
        def train(mode: str):
            print("about to train")
            for step in range(5):
                measure.record("loss", 1 / (step + 1))
            return {"ms": {"slow": 4.002, "quick": 2.001}[mode]}
        sweep = Sweep(train, grid(mode=["slow", "quick", "broken"]), baseline={"mode": "slow"}, minimize="ms",
                      plots=[plot.series("loss", title="My loss")])
        """,
    )
    report = tmp_path / "run" / "report.html"
    ran = raysweep("run", file, "--repeats", 2, "--address", "local", "--out", report.parent)
    assert f"Report: {report}" in ran.stdout, ran.stderr
    first = report.read_text()
    for text in (
        "mode=quick is 2.0× faster than mode=slow",
        "My loss",
        "about to train",
        f"raysweep run {file}",
    ):
        assert text in first
    file.unlink()
    report.unlink()
    assert main(["report", str(report.parent)]) == 0
    assert report.read_text() == first


def test_a_fault_in_the_report_costs_no_result_and_leaves_no_stale_page(tmp_path, monkeypatch):
    folder, notices = finished(tmp_path, study(plots=[plot.bars("mss")]), study_outcome)
    assert folder.report.exists()
    assert "nearest is 'ms'" in notices[0]
    monkeypatch.setattr("orchestrator.report.export.script", lambda: __import__("no_chart_library"))
    folder, notices = finished(tmp_path, study(), study_outcome)
    assert "the report failed" in notices[0]
    assert "no_chart_library" in notices[0]
    assert (load(tmp_path).results.num_rows, folder.report.exists()) == (30, False)


def test_derive_may_take_the_run(tmp_path):
    def derive(row, run):
        return {"share": row["batch"] / max(other["batch"] for other in run.rows())}

    finished(tmp_path, study(derive=derive), study_outcome)
    assert load(tmp_path).rows("batch=4")[0]["share"] == 0.25
    finished(tmp_path, study(derive=lambda row, scale=3: {"scaled": row["batch"] * scale}), study_outcome)
    assert load(tmp_path).rows("batch=4")[0]["scaled"] == 12


@pytest.mark.parametrize("repeats", [0, 1, 3])
def test_a_running_sweep_gets_a_report_that_says_so(tmp_path, repeats):
    path = folder_with(tmp_path / "run", study(plots=[plot.bars("ms")]), lambda c, r: {"ms": c["batch"]})
    lines = (path / "journal.jsonl").read_text().splitlines(keepends=True)
    (path / "journal.jsonl").write_text("".join(lines[:repeats]) + lines[repeats][:20])
    assert main(["report", str(path)]) == 0
    page = (path / "report.html").read_text()
    assert "This sweep has not finished" in page
    assert ("No config has finished yet" in page) == (repeats < 3)


def test_plots_export_without_a_browser_and_keep_users_text(tmp_path, capsys):
    folder, _ = finished(tmp_path / "run", *awkward())
    assert main(["report", str(folder.path), "--plots", "svg", "--plots", "png", "--out", str(tmp_path)]) == 0
    printed = [line.removeprefix("Plot: ") for line in capsys.readouterr().out.splitlines()[1:]]
    assert sorted(printed) == sorted(map(str, (tmp_path / "plots").iterdir()))
    assert len(printed) == 14
    for svg in (tmp_path / "plots").glob("*.svg"):
        root = ElementTree.parse(svg).getroot()
        assert any(MARKUP[:13] in text for text in root.itertext()), svg
        assert "made · Test GPU · raysweep" in root.itertext()
        with Image.open(svg.with_suffix(".png")) as picture:
            assert picture.width == 2 * int(root.get("width"))


def test_bad_input_names_its_cause(tmp_path, capsys):
    folder, _ = finished(tmp_path / "run", study(), study_outcome)
    for arguments, message in [
        ([tmp_path], "is not a run folder"),
        ([folder.path, "--plots", "gif"], "invalid choice: 'gif'"),
        ([folder.path, "--out", folder.manifest], "cannot write to"),
    ]:
        assert main(["report", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "report", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--plots" in done.stdout
    assert imported.isdisjoint({"pyarrow", "numpy", "jinja2", "vl_convert", "pydantic", "rich"})


def test_a_log_keeps_both_ends_and_comes_only_from_the_folder(tmp_path):
    (run := tmp_path / "run").mkdir()
    (tmp_path / "private").write_text("private")
    (run / "link.log").symlink_to(tmp_path / "private")
    (run / "long.log").write_bytes(b"10%\r100%\r\n" + b"x" * 10**6 + b"\xff\nthe end")
    log = failures.read(run, "long.log")
    assert (log[:5], log[-7:], len(log) < 21_000, "bytes left out" in log) == (
        "100%\n",
        "the end",
        True,
        True,
    )
    assert [failures.read(run, name) for name in ("../private", "link.log", "gone.log")] == [None] * 3


def test_the_command_is_one_to_type(tmp_path):
    folder, _ = finished(tmp_path, study(), study_outcome)
    run_data, manifest = RunData.read(folder), json.loads(folder.manifest.read_text())
    for written, typed in {
        "/env/bin/raysweep run kv 'a=x y'": "raysweep run kv 'a=x y'",
        "'my sweep.py' --quick": "python 'my sweep.py' --quick",
        "'my sweep.py'": "python 'my sweep.py'",
        "/env/ipykernel_launcher.py -f kernel.json": None,
        "''": None,
    }.items():
        folder.manifest.write_text(json.dumps(manifest | {"command": written}))
        assert provenance.command(run_data) == typed
