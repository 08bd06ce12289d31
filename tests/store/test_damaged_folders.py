"""A folder that has lost a file never passes for an empty one, and is never written over."""

import pytest

from orchestrator import BadInput, load
from orchestrator.cli.main import main
from orchestrator.store import journal, tables
from tests.report.kit import finished, study, study_outcome


@pytest.fixture
def folder(tmp_path):
    return finished(tmp_path / "run", study(), study_outcome)[0]


@pytest.mark.parametrize("journal_left", [None, 0, 3])
def test_whole_tables_open_whatever_is_left_of_the_journal(folder, journal_left):
    before, lines = load(folder.path).rows(), folder.journal.read_text().splitlines(keepends=True)
    folder.journal.unlink()
    if journal_left is not None:
        folder.journal.write_text("".join(lines[:journal_left]))
    assert load(folder.path).rows() == before


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("cut short")])
@pytest.mark.parametrize("name", ["results", "trials", "samples"])
def test_without_its_journal_a_missing_table_is_named(folder, name, damage, capsys):
    damage(folder.path / f"{name}.parquet")
    assert load(folder.path).trials.num_rows == 90
    folder.journal.unlink()
    with pytest.raises(BadInput, match=f"incomplete: {name}.parquet"):
        load(folder.path)
    assert main(["compare", str(folder.path), str(folder.path)]) == 2


def test_compare_refuses_a_run_with_no_trials(folder, tmp_path):
    empty = finished(tmp_path / "empty", study(), lambda config, repeat: None)[0]
    assert main(["compare", str(folder.path), str(empty.path)]) == 2


def test_a_start_on_tables_without_a_journal_is_refused_and_changes_nothing(folder):
    folder.journal.unlink()
    before = {file: file.read_bytes() for file in folder.path.glob("*.*")}
    with pytest.raises(BadInput, match="has results but no journal"):
        study().run(out=folder.path)
    assert all(file.read_bytes() == data for file, data in before.items())


def test_trials_that_only_the_tables_hold_are_counted_and_can_be_kept(folder):
    folder.journal.write_text("".join(folder.journal.read_text().splitlines(keepends=True)[2:]))
    assert tables.check_journal(folder, journal.read(folder.journal)[0]) == 2
    kept = tables.set_aside(folder)
    assert (kept / "trials.parquet").read_bytes() == (folder.path / "trials.parquet").read_bytes()
