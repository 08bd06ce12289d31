"""The answer in words: what won, by how much, how sure that is, and where variants lose."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.analysis import effects, ranking
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row
from orchestrator.model.plan import Objective

MOST_TIES = 3


def number(value: Any) -> str:
    """Four significant digits."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isfinite(value) and 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def ratio(value: float) -> str:
    """Short, but never so short that a difference reads as 1.00×."""
    if not 0.1 <= value < 100:
        return f"{value:,.0f}×" if 100 <= value < 1e6 else f"{value:.2g}×"
    return f"{value:.{3 if abs(value - 1) < 0.01 else 2 if value < 10 else 1}f}×"


def and_more(items: Sequence[str], most: int = MOST_TIES) -> str:
    return "; ".join(items[:most]) + (f", and {len(items) - most:,} more" if len(items) > most else "")


def leading_metrics(run_data: RunData) -> list[str]:
    """The numeric metrics, starting with those that the sweep cares most about."""
    plan = run_data.plan
    names = [*([plan.objective.metric] if plan.objective else []), *plan.show, *run_data.metrics]
    return [name for name in dict.fromkeys(names) if name in run_data.numeric]


def with_interval(row: Row, metric: str) -> str:
    low, high = row.get(f"{metric}__low"), row.get(f"{metric}__high")
    return number(row[metric]) + ("" if low is None else f" (95% interval {number(low)} to {number(high)})")


def speedup(row: Row) -> str:
    if row.get("speedup") is None:
        return ""
    low, high = row.get("speedup__low"), row.get("speedup__high")
    return f"{row['speedup']:.3f}×" + ("" if low is None else f" [{low:.3f}, {high:.3f}]")


def tally(run_data: RunData) -> str:
    statuses = Counter(run_data.tables.results["status"].to_pylist())
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    return (
        f"{plural(statuses.total(), 'config')} ({counts}), {plural(run_data.tables.trials.num_rows, 'trial')}"
    )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def winner(run_data: RunData, objective: Objective, where: str | None = None) -> list[str]:
    plan, metric = run_data.plan, objective.metric
    rows = run_data.rows(where, "ok")
    found = ranking.best(rows, objective, run_data.repeats(metric), plan.policy.sequential)
    if not found:
        return [
            f"No config with a result meets {where}." if where else f"No config has a value for {metric}."
        ]
    first, *ties = found
    goal = f"{'Highest' if objective.maximize else 'Lowest'} {metric}" + (f" with {where}" if where else "")
    lines = [f"{goal}: {plan.label(first)}, at {with_interval(first, metric)}."]
    if ties:
        lines.append(f"The data cannot tell it from: {and_more(list(map(plan.label, ties)))}.")
    elif len(rows) > 1:
        lines.append("The data sets it apart from every other config.")
    return lines


def against_baselines(run_data: RunData, where: str | None = None) -> list[str]:
    rows, label = [row for row in run_data.rows(where, "ok") if row.get("verdict")], run_data.plan.label
    if not rows:
        return []
    verdicts = Counter(row["verdict"] for row in rows)
    counts = ", ".join(f"{verdicts[name]} {name}" for name in ("faster", "slower", "same", "unclear"))
    lines = [f"Against their baselines: {counts}."]
    if faster := [row for row in rows if row["verdict"] == "faster"]:
        top = max(faster, key=lambda row: row["speedup"])
        lines.append(f"Largest gain: {label(top)}, {speedup(top)}.")
    if slower := effects.slower(rows):
        lines.append(f"Largest loss: {label(slower[0])}, {speedup(slower[0])}.")
    return lines + outlook(rows)


def outlook(compared: Sequence[Row]) -> list[str]:
    if not (needed := [row["verdict__repeats_needed"] for row in compared if row["verdict__repeats_needed"]]):
        return []
    middle = sorted(needed)[len(needed) // 2]
    return [f"About {middle} repeats could settle {sum(n <= middle for n in needed)} of the unclear ones."]


def effort(rows: Sequence[Row]) -> str:
    fewest, most = min(row["repeats"] for row in rows), max(row["repeats"] for row in rows)
    if most == 1:
        return "Each config ran once, which shows no noise; run at least 3 repeats."
    return f"Each config ran in {fewest if fewest == most else f'{fewest} to {most}'} fresh processes."


def caveats(run_data: RunData) -> list[str]:
    """What a reader must know before quoting these numbers."""
    plan, rows, lines = run_data.plan, run_data.rows(status="ok"), []
    if rows and plan.objective and not any(ranking.is_number(row.get(plan.objective.metric)) for row in rows):
        metrics = ", ".join(
            name for name in run_data.numeric if "__" not in name and name in run_data.metrics
        )
        lines.append(f"No trial gave a number for {plan.objective.metric}. The task returned: {metrics}.")
    if plan.draw and len(plan.configs) < plan.draw.size:
        how = "A search chose" if plan.draw.points else "This is a random sample:"
        part = f"{plural(len(plan.configs), 'config')} of a grid of {plan.draw.size:,}"
        lines.append(f"{how} {part}. One that was not run may be better.")
    for name in ("gpu__name", "trial__device"):
        if len(values := run_data.environment.get(name, ())) > 1:
            lines.append(f"Trials ran on different hardware: {', '.join(sorted(values))}.")
    if mixed := run_data.mixed():
        lines.append(f"Some estimates pool trials that differ in: {', '.join(mixed)}.")
    if len(run_data.environment.get("trial__code", ())) > 1:
        lines.append("Trials ran different versions of the task's code; see trial__code in trials.parquet.")
    trials = run_data.counted("gpu__contamination", "trial__warnings")
    if disturbed := sum(bool(trial["gpu__contamination"]) for trial in trials):
        lines.append(f"{plural(disturbed, 'trial')} counted although the GPU was shared or throttled.")
    notes = Counter(text for trial in trials for text in (trial["trial__warnings"] or "").split("; ") if text)
    lines += [f"{plural(count, 'trial')} warned: {text}." for text, count in notes.most_common(10)]
    # A failed baseline's message is shown with the failures.
    notes = Counter(
        re.sub(r"(?s)^(its baseline is \w+):.*", r"\1", row["speedup__note"])
        for row in rows
        if row.get("speedup__note")
    )
    for text, count in notes.most_common(3):
        what = "No speedup for" if text.startswith("its baseline") else "Speedup of"
        lines.append(f"{what} {plural(count, 'config')}: {text}.")
    notes = Counter(filter(None, (row["error"] for row in rows)))
    return lines + [
        f"{plural(count, 'config')} stopped early: {text}." for text, count in notes.most_common(3)
    ]
