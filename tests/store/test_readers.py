"""The Parquet files open as they are in other tools."""

import math

import duckdb
import pandas
import polars
import pytest

from orchestrator import Sweep, grid, load
from tests.kit import FROZEN
from tests.report.kit import ODD_METRIC, finished

READERS = {
    "pandas": lambda path: polars.from_pandas(pandas.read_parquet(path)).to_arrow(),
    "polars": lambda path: polars.read_parquet(path).to_arrow(),
    "duckdb": lambda path: duckdb.read_parquet(str(path)).to_arrow_table(),
}


@pytest.fixture(scope="module", params=["odd", "empty", "measured"])
def folder(request, tmp_path_factory):
    if request.param == "measured":
        return FROZEN["kv"]

    def outcome(config, repeat):
        if request.param == "empty":
            return None
        metrics = {"ms": 1.5 + repeat, ODD_METRIC: math.inf, "né": "é", "mixed": [1, "x", None][repeat]}
        return metrics | {"flag": repeat > 0, "series": {"loss": [1.0, 0.5]}}

    configs = grid(shape=[[1, 2], {"a": 1}, None, "x"], size=[None, 2**40], on=[True, False])
    sweep = Sweep(lambda shape, size, on: {}, configs, baseline={"on": False}, minimize="ms")
    return finished(tmp_path_factory.mktemp("run"), sweep, outcome)[0].path


@pytest.mark.parametrize("reader", READERS)
def test_every_table_reads_back_with_the_same_columns_and_values(folder, reader):
    run = load(folder)
    for name in ("results", "trials", "samples"):
        ours, theirs = getattr(run, name), READERS[reader](folder / f"{name}.parquet")
        assert theirs.column_names == ours.column_names
        assert theirs.to_pylist() == ours.to_pylist()
