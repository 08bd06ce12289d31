"""samples.parquet, and its series in memory."""

from dataclasses import replace

import pyarrow.parquet as pq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator import Sweep, grid
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from orchestrator.store import samples
from tests.kit import state_with, trial_of


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.floats(allow_nan=False), max_size=9), max_size=5))
def test_series_survive_the_file_however_batches_cut_them(tmp_path, monkeypatch, lists):
    monkeypatch.setattr(samples, "BATCH", 4)
    plan = expand(Sweep(lambda n: {}, grid(n=[1])), Options(), "test")
    series = [{"name": f"s{index}", "clock": None, "values": values} for index, values in enumerate(lists)]
    trial = replace(trial_of(plan, next(iter(plan.configs)), 0), samples=series).compacted()
    table = samples.series_table(plan, state_with(plan, [trial]).history)
    samples.write(table, tmp_path / "samples.parquet")
    rows = pq.read_table(tmp_path / "samples.parquet").to_pylist()
    expected = [(one["name"], step, value) for one in series for step, value in enumerate(one["values"])]
    assert [(row["sample__name"], row["sample__step"], row["sample__value"]) for row in rows] == expected
    assert samples.read(tmp_path / "samples.parquet").to_pylist() == table.to_pylist()
