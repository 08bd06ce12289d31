"""Building, writing and reading the three Parquet tables."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.model.columns import Row
from orchestrator.results.state import RunState
from orchestrator.store.folder import Folder, replacing
from orchestrator.store.results import results_table
from orchestrator.store.trials import samples_table, trials_table

STAMP = b"raysweep_source"


class Tables(NamedTuple):
    results: pa.Table
    trials: pa.Table
    samples: pa.Table


def build(state: RunState, rows: Sequence[Row]) -> Tables:
    plan, history = state.plan, state.history
    return Tables(results_table(state, rows), trials_table(plan, history), samples_table(plan, history))


def stamp(folder: Folder) -> bytes:
    """Names what tables were built from, so that a reader can tell when a sweep has gone on since."""
    size = folder.journal.stat().st_size if folder.journal.exists() else 0
    return f"{folder.plan_digest()} {size}".encode()


def write(folder: Folder, tables: Tables) -> None:
    metadata = {STAMP: stamp(folder)}
    for name, table in tables._asdict().items():
        with replacing(folder.path / f"{name}.parquet") as part:
            pq.write_table(table.replace_schema_metadata(metadata), part, compression="zstd")


def read(folder: Folder) -> Tables | None:
    """The tables on disk, unless the journal is ahead of them."""
    try:
        tables = Tables(*(pq.ParquetFile(folder.path / f"{name}.parquet").read() for name in Tables._fields))
    except (OSError, pa.ArrowInvalid):
        return None
    expected = stamp(folder)
    current = all((table.schema.metadata or {}).get(STAMP) == expected for table in tables)
    return tables if current or not folder.journal.exists() else None
