"""`raysweep show --format`: the same results, for other programs."""

from collections.abc import Sequence

from orchestrator.analysis import answer, formats, ranking
from orchestrator.analysis.evidence import Evidence
from orchestrator.plan.model import Objective
from orchestrator.store.columns import Row
from orchestrator.terminal import results
from orchestrator.terminal.text import clean


def render(evidence: Evidence, kind: str, goals: Sequence[Objective], where: str | None) -> str:
    rows = chosen(evidence, goals, where)
    if kind == "json":
        return formats.as_json(rows)
    if kind == "csv":
        return formats.as_csv(rows, evidence.tables.results.column_names)
    return markdown(evidence, rows, results.goals_or_own(evidence, goals), where)


def chosen(evidence: Evidence, goals: Sequence[Objective], where: str | None) -> list[Row]:
    """In the grid's order; with one goal the best first; with several, only the Pareto front."""
    if len(goals) > 1:
        return ranking.pareto(evidence.rows(where, "ok"), goals)
    if not goals:
        return evidence.rows(where)
    metric, sign = goals[0].metric, -1 if goals[0].maximize else 1

    def rank(row: Row) -> tuple[bool, float]:
        ranked = row["status"] == "ok" and ranking.is_number(row[metric])
        return not ranked, sign * row[metric] if ranked else 0

    return sorted(evidence.rows(where), key=rank)


def markdown(evidence: Evidence, rows: Sequence[Row], goals: Sequence[Objective], where: str | None) -> str:
    """The terminal's table and its conclusions, to paste into a pull request."""
    main, extra = results.config_columns(evidence, [goal.metric for goal in goals])
    columns = [(clean(title), [clean(cell(row)) for row in rows]) for title, cell in [*main, *extra]]
    columns = [(title, cells) for title, cells in columns if any(cells) or not rows]
    table = formats.markdown_table(
        [title for title, _ in columns],
        [results.are_numbers(cells) for _, cells in columns],
        zip(*(cells for _, cells in columns), strict=True),
    )
    notes = [f"Note: {line}" for line in answer.caveats(evidence)]
    lines = [results.title(evidence) + ".", *results.conclusions(evidence, goals, where), *notes]
    return table + "".join(f"\n{formats.markdown_text(clean(line))}\n" for line in lines)
