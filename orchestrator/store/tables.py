"""Building, writing and reading the three Parquet tables."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import BadInput
from orchestrator.model.plan import Plan
from orchestrator.model.trial import History
from orchestrator.results.cases import CasePlan, by_case, process_id
from orchestrator.results.state import RunState
from orchestrator.store import migrate, samples, schema
from orchestrator.store.folder import Folder, replacing
from orchestrator.store.results import result_rows, results_table
from orchestrator.store.trials import trials_table

STAMP = b"raysweep_source"
JUDGED_PLAN = b"raysweep_plan"


class Tables(NamedTuple):
    results: pa.Table
    trials: pa.Table
    samples: pa.Table  # with a row for each series; `samples.flat` gives the rows of the file


def judge(state: RunState) -> tuple[Plan, Tables]:
    """Return a run's tables and their plan, to which its trials may have added cases and units."""
    state = by_case(state)
    return state.plan, build(state)


def build(state: RunState) -> Tables:
    plan, history = state.plan, state.history
    results = results_table(plan, result_rows(state))
    return Tables(results, trials_table(state), samples.series_table(plan, history))


def file_of(folder: Folder, name: str) -> Path:
    return folder.path / f"{name}.parquet"


def stamp(folder: Folder) -> bytes:
    """Return what names the plan and the journal, so that a reader can tell when a sweep has gone on."""
    return f"{folder.plan_digest()} {folder.journal_size()}".encode()


def write(folder: Folder, tables: Tables, judged: Plan | None = None) -> None:
    """Write the tables. `judged` is their plan, if trials have added cases or units to that of run.json."""
    source = stamp(folder)
    for name, table in zip(Tables._fields, tables, strict=True):
        metadata = {STAMP: source}
        if judged and name == "results":
            metadata[JUDGED_PLAN] = schema.dump(judged)
        with replacing(file_of(folder, name)) as part:
            if name == "samples":
                samples.write(table.replace_schema_metadata(metadata), part)
            else:
                pq.write_table(table.replace_schema_metadata(metadata), part, compression="zstd")


def judged_plan(folder: Folder, tables: Tables) -> Plan | None:
    """Return the plan that was written with the tables, if there is one."""
    text = (tables.results.schema.metadata or {}).get(JUDGED_PLAN)
    return schema.load(CasePlan, migrate.judged_plan(json.loads(text), folder.journal)) if text else None


def read_one(folder: Folder, name: str) -> pa.Table | None:
    """Return a table, or None if its file is missing or damaged."""
    file = file_of(folder, name)
    try:
        return samples.read(file) if name == "samples" else pq.ParquetFile(file).read()
    except (OSError, pa.ArrowInvalid):
        return None


def read(folder: Folder) -> Tables | None:
    """Return the tables on disk, or None if they are to be built from the journal.

    Raise `BadInput` if neither the tables nor the journal hold the whole run.
    """
    found = {name: read_one(folder, name) for name in Tables._fields}
    stamps = {(table.schema.metadata or {}).get(STAMP, b"") for table in found.values() if table is not None}
    lacking = [name for name, table in found.items() if table is None]
    if not lacking and stamps == {stamp(folder)}:
        return Tables(**found)

    size = folder.journal_size()
    is_journal_behind = any(int(text.partition(b" ")[2] or 0) > size for text in stamps)
    is_only_record = not size and any(file_of(folder, name).exists() for name in found)
    if not is_journal_behind and not (is_only_record and len(lacking) == len(found)):
        return Tables(**found) if is_only_record and not lacking else None
    if lacking:
        names = " and ".join(f"{name}.parquet" for name in lacking)
        raise BadInput(
            f"{folder.path} is incomplete: {names} cannot be read, and journal.jsonl, from which the tables "
            "could be built again, is missing or cut short. Copy the whole folder"
        )
    return Tables(**found)


def check_journal(folder: Folder, history: History) -> int:
    """Return how many trials the tables on disk hold that the journal lacks.

    Raise `BadInput` if the journal is gone, since a new start would write over the only record of the run.
    """
    if not history.trials:
        for name in Tables._fields:
            table = read_one(folder, name)
            if table is not None and holds_trials(name, table):
                raise BadInput(
                    f"{folder.path} has results but no journal.jsonl, so it cannot be resumed, and a new "
                    "start would write over them. Put the journal back, or choose another --out"
                )
        return 0
    try:
        ids = pq.ParquetFile(file_of(folder, "trials")).read(["trial__id"])["trial__id"].to_pylist()
    except (OSError, pa.ArrowInvalid):
        return 0
    return len(set(map(process_id, ids)) - history.trials.keys())


def holds_trials(name: str, table: pa.Table) -> bool:
    return any(table["repeats"].to_pylist()) if name == "results" else table.num_rows > 0


def set_aside(folder: Folder) -> Path:
    """Copy the tables into a new folder within the run's, and return that."""
    kept = Path(tempfile.mkdtemp(prefix="earlier-tables-", dir=folder.path))
    for name in Tables._fields:
        if file_of(folder, name).exists():
            shutil.copy2(file_of(folder, name), kept)
    return kept
