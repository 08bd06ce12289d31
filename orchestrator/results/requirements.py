"""Checking each config against the sweep's `require`."""

from collections.abc import Mapping, Sequence

from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.columns import Row


def unmet(require: str, rows: Sequence[Row], kinds: Mapping[str, type]) -> list[str | None]:
    """Return why each row fails, or None where it passes. `kinds` has the type of each column.

    It works on the finished rows, since it may name any column, those from `derive` included.
    """
    wanted = constraint.parse(require, may_name_baseline=True)
    try:
        wanted.check(kinds)
    except BadInput as error:
        return [f"it cannot be checked: {error}"] * len(rows)
    by_id = {row["config__id"]: row for row in rows}
    return [
        wanted.why_not(row, by_id.get(row.get("config__baseline"))) or why_partial(wanted, row)
        for row in rows
    ]


def why_partial(wanted: constraint.Constraint, row: Row) -> str | None:
    """A null fails, and so does a metric that was null in some of the repeats."""
    for clause in wanted.clauses:
        if count := row.get(f"{clause.column}__repeats"):
            return f"it gave {clause.column} in only {count} of its repeats"
    return None
