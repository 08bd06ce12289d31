"""samples.parquet has a row for each sample. In memory each series is one row, which is far smaller."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.model.plan import Plan
from orchestrator.model.trial import History
from orchestrator.store.columns import axis_column
from orchestrator.store.trials import axes_of

VALUES = "sample__values"  # in memory, a series's values
STEP, VALUE = "sample__step", "sample__value"  # on disk
BATCH = 2**17  # samples that are written or read at once


def series_table(plan: Plan, history: History) -> pa.Table:
    trials = list(history.trials.values())
    series = [(trial, samples) for trial in trials for samples in trial.samples if len(samples["values"])]
    heads = {axis: axis_column([t.config.get(axis) for t, _ in series]) for axis in axes_of(plan, trials)}
    heads |= {
        "config__id": pa.array([trial.key for trial, _ in series], pa.string()),
        "trial__id": pa.array([trial.id for trial, _ in series], pa.string()),
        "trial__repeat": pa.array([trial.repeat for trial, _ in series], pa.int64()),
        "trial__excluded": pa.array([history.reason_unused(trial) for trial, _ in series], pa.string()),
        "sample__name": pa.array([samples["name"] for _, samples in series], pa.string()),
        "sample__clock": pa.array([samples["clock"] for _, samples in series], pa.string()),
    }
    starts = np.cumsum([0, *(len(samples["values"]) for _, samples in series)])
    values = np.concatenate([np.empty(0), *(samples["values"] for _, samples in series)])
    return pa.table(heads).append_column(VALUES, pa.LargeListArray.from_arrays(starts, values))


def in_batches(series: pa.Table) -> Iterator[pa.Table]:
    """Yield the rows of samples.parquet. There is at least one batch, which may be empty."""
    lists, heads = series[VALUES].combine_chunks(), series.drop_columns(VALUES)
    starts, values = lists.offsets.to_numpy(), lists.values.to_numpy()
    for first in range(starts[0], max(starts[-1], starts[0] + 1), BATCH):
        positions = np.arange(first, min(first + BATCH, starts[-1]))
        owners = np.searchsorted(starts, positions, side="right") - 1
        rows = heads.take(owners).append_column(STEP, pa.array(positions - starts[owners]))
        yield rows.append_column(VALUE, pa.array(values[positions]))


def flat(series: pa.Table) -> pa.Table:
    """Return these series with a row for each sample."""
    return pa.concat_tables(in_batches(series))


def write(series: pa.Table, file: Path) -> None:
    batches = in_batches(series)
    first = next(batches)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def read(file: Path) -> pa.Table:
    source = pq.ParquetFile(file)
    heads, starts = [source.schema_arrow.empty_table()], []
    values, done = np.empty(source.metadata.num_rows), 0
    for batch in source.iter_batches(BATCH):
        firsts = np.flatnonzero(batch[STEP].to_numpy() == 0)
        heads.append(pa.Table.from_batches([batch.take(firsts)], source.schema_arrow))
        starts.append(done + firsts)
        values[done : done + len(batch)] = batch[VALUE].to_numpy(zero_copy_only=False)
        done += len(batch)
    lists = pa.LargeListArray.from_arrays(np.concatenate([*starts, [done]]), values)
    return pa.concat_tables(heads).drop_columns([STEP, VALUE]).append_column(VALUES, lists)
