"""llama-bench, with `-o json`, `jsonl` or `csv`: a row for each test and each combination of settings."""

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.subjects.command.readers.parts import Row, typed

UNITS = {"avg_ts": "tokens/s", "stddev_ts": "tokens/s", "avg_ns": "ns", "stddev_ns": "ns"}
SIZES = ("n_prompt", "n_gen", "n_depth")
FACTS = ("model_type", "model_size", "model_n_params", "backends", "build_commit")
NO_SETTINGS = {*UNITS, *SIZES, *FACTS, "test_time", "samples_ns", "samples_ts"}


def recognises(row: Row) -> bool:
    return {"n_prompt", "n_gen", "avg_ts"} <= row.keys()


def read(rows: list[Row]) -> Readout:
    # A setting that the sweep varies is the same in all rows of a process, so it stays out of the names.
    settings = [name for name in rows[0] if name not in NO_SETTINGS]
    varying = [name for name in settings if len({repr(row.get(name)) for row in rows}) > 1]
    cases = []
    for row in rows:
        name = " ".join([name_of_test(row), *(f"{setting}={as_typed(row[setting])}" for setting in varying)])
        metrics = {field: typed(row[field]) for field in (*UNITS, *SIZES, *FACTS) if field in row}
        series = {"samples_ts": [float(value) for value in row["samples_ts"]]} if "samples_ts" in row else {}
        cases.append(Case(name, metrics, series))
    return Readout(cases, UNITS, Objective("avg_ts", maximize=True))


def name_of_test(row: Row) -> str:
    """Return the name that llama-bench's own table has: pp512, tg128, or pp512+tg128 @ d1024."""
    prompt, generated, depth = (int(row.get(size, 0)) for size in SIZES)
    name = "+".join(f"{kind}{tokens}" for kind, tokens in (("pp", prompt), ("tg", generated)) if tokens)
    return f"{name} @ d{depth}" if depth else name


def as_typed(value: object) -> object:
    """A switch is true or false in JSON, and 1 or 0 in CSV and on the command line."""
    return int(value) if isinstance(value, bool) else value
