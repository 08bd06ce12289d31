"""`raysweep show --format`: the same results, for other programs."""

from collections.abc import Iterable, Sequence

from orchestrator.analysis import conclude, formats
from orchestrator.analysis.caveats import caveats
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.model.question import Objective
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.terminal import columns, results
from orchestrator.terminal.table import Column
from orchestrator.terminal.text import clean

LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


def render(
    run_data: RunData,
    kind: str,
    goals: Sequence[Objective],
    where: str | None,
    conclusion: Conclusion,
    warning: str | None = None,
    only_winners: bool = False,
) -> str:
    """`warning` leads a comment: that the sweep fails a check, or has not finished."""
    shown = conclusion.winners if only_winners else chosen(run_data, goals, where)
    rows = [dict(result.values) for result in shown]
    if kind == "json":
        return formats.as_json(rows)
    if kind == "csv":
        return formats.as_csv(rows, run_data.tables.results.column_names)

    answer = describe(conclusion, run_data)
    serious, others = ([f"Note: {note}" for note in notes] for notes in caveats(run_data))
    table = columns.config_columns(run_data, shown, results.lead_metrics(run_data, goals))
    lead = [line for line in (warning, f"{answer.headline}.") if line]
    summary = "".join(f"\n{markdown_table(results.table_columns(*one))}" for one in answer.tables)
    lines = markdown_paragraphs([*map(" ".join, answer.parts.values()), *serious])
    body = cut(summary, LONGEST_COMMENT // 4) + cut(lines, LONGEST_COMMENT // 4)
    return comment(lead, [f"{results.title(run_data)}.", *others], table, body)


def comment(lead: Sequence[str], details: Sequence[str], table: Sequence[Column], body: str = "") -> str:
    """Return Markdown for a pull request: the answer, with all else folded away and cut to fit."""
    opening = f"**{formats.markdown_text(clean(lead[0]))}**\n{markdown_paragraphs(lead[1:])}{body}"
    room = (LONGEST_COMMENT - len(opening)) // 2
    folded = f"\n{cut(markdown_table(table), room)}{cut(markdown_paragraphs(details), room)}"
    return f"{opening}\n<details>\n<summary>Details</summary>\n{folded}\n</details>\n"


def cut(text: str, room: int) -> str:
    """Return as many whole lines as fit."""
    if len(text) <= room:
        return text
    return (
        text[: text.rfind("\n", 0, room) + 1] + "\nThe rest is too long for a comment; the report has all.\n"
    )


def chosen(run_data: RunData, goals: Sequence[Objective], where: str | None) -> list[ConfigResult]:
    """Return the configs in the grid's order; with one goal the best first; with several, their front."""
    if len(goals) > 1:
        return conclude.fronts(run_data, where, goals)
    if not goals:
        return run_data.matching(where)

    def rank(result: ConfigResult) -> tuple[bool, float]:
        value = result.number(goals[0].metric)
        if value is None or result.status is not Status.OK:
            return True, 0
        return False, -value if goals[0].maximize else value

    workloads = run_data.space.split(run_data.matching(where))
    return list(dict.fromkeys(result for results in workloads for result in sorted(results, key=rank)))


def markdown_table(table: Sequence[Column]) -> str:
    """Return the columns that are not empty, to paste into a pull request."""
    shown = [column for column in table if any(column.cells) or not column.cells]
    lines = zip(*([clean(cell) for cell in column.cells] for column in shown), strict=True)
    return formats.markdown_table([clean(c.title) for c in shown], [c.is_numeric for c in shown], lines)


def markdown_paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"\n{formats.markdown_text(clean(line))}\n" for line in lines)
