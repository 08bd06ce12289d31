"""`raysweep show --format`: the same results, for other programs."""

from collections.abc import Sequence

from orchestrator.analysis import answer, formats, ranking
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row
from orchestrator.model.plan import Objective
from orchestrator.terminal import results
from orchestrator.terminal.text import clean


def render(run_data: RunData, kind: str, goals: Sequence[Objective], where: str | None) -> str:
    rows = chosen(run_data, goals, where)
    if kind == "json":
        return formats.as_json(rows)
    if kind == "csv":
        return formats.as_csv(rows, run_data.tables.results.column_names)
    return markdown(run_data, rows, results.goals_or_own(run_data, goals), where)


def chosen(run_data: RunData, goals: Sequence[Objective], where: str | None) -> list[Row]:
    """In the grid's order; with one goal the best first; with several, only the Pareto front."""
    if len(goals) > 1:
        return ranking.pareto(run_data.rows(where, "ok"), goals)
    if not goals:
        return run_data.rows(where)
    metric, sign = goals[0].metric, -1 if goals[0].maximize else 1

    def rank(row: Row) -> tuple[bool, float]:
        ranked = row["status"] == "ok" and ranking.is_number(row[metric])
        return not ranked, sign * row[metric] if ranked else 0

    return sorted(run_data.rows(where), key=rank)


def markdown(run_data: RunData, rows: Sequence[Row], goals: Sequence[Objective], where: str | None) -> str:
    """The terminal's table and its conclusions, to paste into a pull request."""
    main, extra = results.config_columns(run_data, [goal.metric for goal in goals])
    columns = [(clean(title), [clean(cell(row)) for row in rows]) for title, cell in [*main, *extra]]
    columns = [(title, cells) for title, cells in columns if any(cells) or not rows]
    table = formats.markdown_table(
        [title for title, _ in columns],
        [results.are_numbers(cells) for _, cells in columns],
        zip(*(cells for _, cells in columns), strict=True),
    )
    notes = [f"Note: {line}" for line in answer.caveats(run_data)]
    lines = [results.title(run_data) + ".", *results.conclusions(run_data, goals, where), *notes]
    return table + "".join(f"\n{formats.markdown_text(clean(line))}\n" for line in lines)
