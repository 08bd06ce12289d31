"""The folders in examples/ were written in format 1, and must open whole for good."""

import shutil

import pyarrow.parquet as pq
import pytest

from orchestrator import load
from tests.kit import ROOT


@pytest.mark.parametrize(
    "folder", sorted(f.parent for f in ROOT.glob("examples/*/run.json")), ids=lambda f: f.name
)
def test_it_opens_from_its_tables_and_from_its_journal(folder, tmp_path):
    written = {name: pq.read_table(folder / f"{name}.parquet") for name in ("results", "trials", "samples")}
    assert all(getattr(load(folder), name).equals(table) for name, table in written.items())

    killed = shutil.copytree(folder, tmp_path / "killed", ignore=shutil.ignore_patterns("*.parquet"))
    run = load(killed)
    for name in ("trials", "samples"):
        assert getattr(run, name).select(written[name].column_names).equals(written[name])
    for column in ("config__id", "status", "repeats", "verdict"):
        assert run.results[column].equals(written["results"][column])
