"""Folders that a released raysweep wrote must open whole for good."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from orchestrator import load
from tests.kit import ROOT

EXAMPLES = [ROOT / "examples" / f"{name}-h100" for name in ("encoder", "kv", "offload")]
FORMAT_1 = ROOT / "tests" / "released" / "format1"
FROM_DERIVE = {"speedup_vs_baseline", "is_beneficial"}  # a journal does not hold these


def about(value):
    """Another build of SciPy may round the last digit of an interval differently."""
    return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value


def written_tables(folder):
    return {name: pq.read_table(folder / f"{name}.parquet") for name in ("results", "trials", "samples")}


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_an_example_opens_from_its_tables(folder):
    run = load(folder)
    for name, table in written_tables(folder).items():
        assert getattr(run, name).equals(table)


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_an_examples_journal_gives_every_value_again(folder, tmp_path):
    run = load(shutil.copytree(folder, tmp_path / "killed", ignore=shutil.ignore_patterns("*.parquet")))
    for name, table in written_tables(folder).items():
        for column in set(table.column_names) - FROM_DERIVE:
            rebuilt = getattr(run, name)[column].to_pylist()
            assert rebuilt == list(map(about, table[column].to_pylist())), column


def test_a_half_done_sweep_opens_with_the_rows_that_it_had():
    before = json.loads((FORMAT_1 / "halfway-rows.json").read_text())
    for old, new in zip(before, load(FORMAT_1 / "halfway").rows(), strict=True):
        assert {name: new[name] for name in old} == {name: about(value) for name, value in old.items()}
