"""Folders that a released raysweep wrote must open whole for good."""

import json
import shlex
import shutil
import subprocess

import pyarrow.parquet as pq
import pytest

from orchestrator import load
from orchestrator.analysis.run_data import RunData
from orchestrator.store.folder import Folder
from tests.kit import FROZEN, ROOT, raysweep

FORMAT_1, FORMAT_2 = (ROOT / "tests" / "released" / name for name in ("format1", "format2"))
KINDS = ["bisection", "capacity", "cases", "outputs", "race", "ranks", "typed", "users"]
EXAMPLES = sorted(FROZEN.values())
WHOLE = [FORMAT_2 / f"{kind}-whole" for kind in KINDS]
HALFWAY = [FORMAT_1 / "halfway", *(FORMAT_2 / f"{kind}-halfway" for kind in KINDS)]
FROM_DERIVE = {"speedup_vs_baseline", "is_beneficial", "calls_per_s"}  # a journal does not hold these
# This config's geometric mean is over 2% from the ratio of the means, which is its speedup today.
BY_MEANS = {
    "speedup": {"93ff1383956b285e": 0.44744073066489254},
    "speedup__low": {"93ff1383956b285e": 0.23321932286229577},
    "speedup__high": {"93ff1383956b285e": 0.8584331907015388},
}
UNCOMPARED = {"2c3b3daa5959be6b-2-6a54c7"}  # killed before its output was compared, so it must run again


def for_each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def about(value):
    """Another build of SciPy may round the last digit of an interval differently."""
    return pytest.approx(value, rel=1e-12, nan_ok=True) if isinstance(value, float) else value


def lasting(folder, columns):
    """The columns whose values must not change. Format 1's metrics get the intervals of `--strict` today."""
    if folder.parent == FORMAT_2:
        return set(columns)
    return {name for name in columns if name.startswith("speedup") or not name.endswith(("__low", "__high"))}


def written_tables(folder):
    return {name: pq.read_table(folder / f"{name}.parquet") for name in ("results", "trials", "samples")}


def written_rows(folder):
    return json.loads(folder.with_name(f"{folder.name}-rows.json").read_text())


@for_each(EXAMPLES + WHOLE)
def test_a_finished_sweep_opens_from_its_tables(folder):
    run = load(folder)
    for name, table in written_tables(folder).items():
        assert getattr(run, name).equals(table)


@for_each(EXAMPLES + WHOLE)
def test_a_journal_gives_every_value_again(folder, tmp_path):
    run = load(shutil.copytree(folder, tmp_path / "killed", ignore=shutil.ignore_patterns("*.parquet")))
    for name, table in written_tables(folder).items():
        for column in lasting(folder, table.column_names) - FROM_DERIVE:
            rebuilt, written = (one[column].to_pylist() for one in (getattr(run, name), table))
            if name == "results" and column in BY_MEANS:
                for row, key in enumerate(table["config__id"].to_pylist()):
                    written[row] = BY_MEANS[column].get(key, written[row])
            assert rebuilt == list(map(about, written)), column


@for_each(WHOLE + HALFWAY)
def test_a_sweep_opens_with_the_rows_that_it_had(folder):
    for old, new in zip(written_rows(folder), load(folder).rows(), strict=True):
        names = lasting(folder, old)
        assert {name: new[name] for name in names} == {name: about(old[name]) for name in names}


def counted(run):
    """The config and the repeat of each trial that counts, by the trial's id."""
    configs = set(run.results["config__id"].to_pylist())
    return {
        row["trial__id"]: (row["config__id"], row["trial__repeat"])
        for row in run.trials.to_pylist()
        if not row["trial__excluded"] and row["config__id"] in configs
    }


def resume(out, arguments, status):
    """Run the sweep in `out` to its end, see that only what was missing ran, and return its rows."""
    before = counted(load(out))
    done = raysweep(*arguments, "--out", out.name, "--allow-changes", cwd=out.parent)
    assert done.returncode == status, done.stdout + done.stderr
    run = load(out)
    after = counted(run)
    assert before.items() - after.items() == {(trial, before[trial]) for trial in UNCOMPARED & set(before)}
    assert 0 < len(before) < len(after) == len(set(after.values()))
    return run.rows()


@pytest.mark.slow
def test_a_half_done_sweep_of_format_1_resumes(tmp_path):
    copy = shutil.copytree(FORMAT_1, tmp_path / "copy")
    rows = resume(copy / "halfway", ["run", "halfway.py"], status=1)
    assert [row["status"] for row in rows] == ["ok"] * 5 + ["error"]
    assert [row["verdict"] for row in rows] == [None, None, "faster", "faster", "same", None]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_half_done_sweep_of_format_2_resumes(kind, tmp_path):
    sweeps = shutil.copytree(FORMAT_2 / "sweeps", tmp_path / "sweeps")
    if kind == "bisection":
        subprocess.run(["sh", "make_repository.sh"], cwd=sweeps, check=True)
    out = shutil.copytree(FORMAT_2 / f"{kind}-halfway", sweeps / "out")
    arguments = shlex.split((sweeps / f"{kind}.args").read_text())
    arguments += ["--decimal", "point", "--take", "last"] * (kind == "typed")  # as the changelog says
    rows = resume(out, arguments, status=1 if kind == "outputs" else 0)

    columns = ["status", "git__commit", "case__name", "given"]
    if kind not in ("capacity", "users"):  # whose numbers are real times
        columns += ["verdict", "best__role", "require__failed"]
    whole = written_rows(FORMAT_2 / f"{kind}-whole")
    for column in columns:
        assert [row.get(column) for row in rows] == [row.get(column) for row in whole], column


@pytest.mark.parametrize(
    ("kind", "facts"),
    [
        ("ranks", (False, None, "world_size")),
        ("users", (True, "users", None)),
        ("capacity", (True, None, None)),
        ("race", (False, None, None)),
    ],
)
def test_the_migration_declares_what_format_2_left_to_be_inferred(kind, facts):
    plan = RunData.read(Folder(FORMAT_2 / f"{kind}-whole")).plan
    assert (plan.is_load, plan.load_axis, plan.rank_axis) == facts
    assert plan.question.implied == ["failed_requests==0"] * plan.is_load
