"""The report's opening: what won, by how much, how sure that is, and where it loses."""

from dataclasses import dataclass, field

from orchestrator.analysis import answer
from orchestrator.analysis.answer import number, plural
from orchestrator.analysis.contest import Contest
from orchestrator.analysis.race import Race
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Space
from orchestrator.analysis.variants import is_compared

MOST_RANGES = 3


@dataclass(frozen=True)
class Story:
    headline: str
    parts: dict[str, list[str]] = field(default_factory=dict)  # sentences, by the question they answer


def tell(run_data: RunData) -> Story:
    objective, space, points = run_data.plan.objective, run_data.space, run_data.space.points
    if not any(point.row["status"] == "ok" for point in points):
        waiting = any(point.row["status"] == "pending" for point in points)
        return Story("No config has finished yet" if waiting else "No config gave a result")
    if not objective:
        return unranked(run_data, space)
    if all(point.value(objective.metric) is None for point in points):
        return Story(f"No config has a value for {objective.metric}")
    teller = (Contest if any(map(is_compared, points)) else Race)(run_data, space, objective)
    parts = {
        "What won": teller.winner(),
        "By how much": teller.margin(),
        "How sure": teller.certainty(),
        "Where it loses": teller.losses(),
    }
    return Story(teller.headline(), parts)


def unranked(run_data: RunData, space: Space) -> Story:
    """Without a direction there is no winner, only ranges."""
    ranges = []
    for metric in answer.leading_metrics(run_data)[:MOST_RANGES]:
        rows = sorted((p.row for p in space.points if p.value(metric) is not None), key=lambda r: r[metric])
        if rows and rows[0][metric] == rows[-1][metric]:
            ranges.append(f"{metric} is {number(rows[0][metric])}.")
        elif rows:
            low, high = (f"{number(row[metric])} ({run_data.plan.label(row)})" for row in (rows[0], rows[-1]))
            ranges.append(f"{metric} runs from {low} to {high}.")
    done = sum(point.row["status"] == "ok" for point in space.points)
    why = ["The sweep names no metric to minimize or maximize. Give it minimize= or maximize= for a ranking."]
    parts = {"What was measured": ranges, "Why nothing won": why}
    return Story(f"{plural(done, 'config')} measured, none ranked", {k: v for k, v in parts.items() if v})
