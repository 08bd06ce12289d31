"""Judging a config by the sweep's `require` and by the implied clauses, in the tables and in races."""

from collections.abc import Collection, Mapping, Sequence

from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.columns import Row
from orchestrator.model.plan import Plan
from orchestrator.model.question import Question
from orchestrator.model.status import Status
from orchestrator.model.values import is_number


class Requirement:
    def __init__(self, question: Question, columns: Collection[str]) -> None:
        """A clause on any other column passes: in a race, it may be one that only the tables have."""
        self._columns = columns
        self.stated = constraint.Constraint(())
        if question.require:
            self.stated = constraint.parse(question.require, may_name_baseline=True, columns=columns)
        self._implied = [clause for clause in implied(question) if not self.stated.bounds(clause.column)]

    def why_not(self, row: Row, baseline: Row) -> str | None:
        """Return why a config fails, or None if it passes. The rows include the columns from `derive`."""

        def why_fails(clause: constraint.Clause) -> str | None:
            if clause.column not in self._columns:
                return None
            count = row.get(f"{clause.column}__repeats")
            partial = f"it gave {clause.column} in only {count} of its repeats" if count else None
            return clause.why_not(row, baseline) or partial

        broken = next((clause for clause in self._implied if breaks(clause, row)), None)
        return broken.why_not(row, {}) if broken else self.stated.judged(why_fails)


def implied(question: Question) -> list[constraint.Clause]:
    return [clause for text in question.implied for clause in constraint.parse(text).clauses]


def breaks(clause: constraint.Clause, values: Row) -> bool:
    """Nobody asked for an implied clause's column, so a config that lacks it passes."""
    return values.get(clause.column) is not None and bool(clause.why_not(values, {}))


def did_less(plan: Plan, rows: Mapping[str, Row]) -> dict[str, str]:
    """Return why each config that did less work than a rival cannot win. `rows` go by the config's id."""
    stated, found = Requirement(plan.question, ()).stated, {}
    for column, share in plan.question.amounts.items():
        if stated.bounds(column):
            continue
        done = {key: row[column] for key, row in rows.items() if is_number(row.get(column))}
        sound = [key for key in done if not Status(rows[key].get("status", Status.OK)).is_failure]
        most = {plan.rivalry_of(key): key for key in sorted(sound, key=done.__getitem__)}
        for key, own in done.items():
            rival = most.get(plan.rivalry_of(key), key)
            if own < share * done[rival]:
                found[key] = (
                    f"it did less: {column} is {own:.6g}, against {done[rival]:.6g} for "
                    f"{plan.label(plan.configs[rival])} (to allow that, limit {column} in require)"
                )
    return found


def unmet(plan: Plan, rows: Sequence[Row], kinds: Mapping[str, type]) -> list[str | None]:
    """Return why each row of the results fails, or None where it passes. `kinds` has each column's type."""
    requirement = Requirement(plan.question, kinds)
    try:
        requirement.stated.check(kinds)
    except BadInput as error:
        return [f"it cannot be checked: {error}"] * len(rows)
    by_id = {row["config__id"]: row for row in rows}
    less = did_less(plan, by_id)
    return [
        requirement.why_not(row, by_id.get(row.get("config__baseline"), {})) or less.get(row["config__id"])
        for row in rows
    ]
