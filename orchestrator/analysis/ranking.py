"""The best configs, by one metric or by several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.model.columns import Row
from orchestrator.model.plan import Objective
from orchestrator.stats.intervals import difference, estimate, interval_alpha


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def best(
    rows: Sequence[Row],
    objective: Objective,
    repeats: Mapping[str, list[float]],
    sequential: bool,
    questions: int = 1,
) -> list[Row]:
    """The best row, then every row that the data cannot tell from it, in order.

    `questions` is the number of such rankings that share the error rate.
    """
    ranked = [row for row in rows if is_number(row[objective.metric])]
    ranked.sort(key=lambda row: row[objective.metric], reverse=objective.maximize)
    if not ranked:
        return []
    # The leader was picked because it led, so the allowance is for each row against every other.
    alpha = interval_alpha(sequential) / max(1, len(ranked) - 1) / questions

    def ties(row: Row) -> bool:
        ours, leader = (repeats.get(r["config__id"]) or [r[objective.metric]] for r in (row, ranked[0]))
        gap = difference(estimate(ours), estimate(leader))
        return not abs(gap.mean) > gap.half_width(alpha)

    return [ranked[0], *filter(ties, ranked[1:])]


def pareto(rows: Sequence[Row], objectives: Sequence[Objective]) -> list[Row]:
    """The rows that no other beats in one objective without losing in another, sorted by the first."""
    usable = [row for row in rows if all(is_number(row[goal.metric]) for goal in objectives)]
    costs = [tuple(-row[g.metric] if g.maximize else row[g.metric] for g in objectives) for row in usable]
    front, kept = [], np.empty((0, len(objectives)))
    for index in sorted(range(len(usable)), key=costs.__getitem__):  # none can be beaten by a later one
        cost = np.array(costs[index], dtype=float)
        if not ((kept <= cost).all(axis=1) & (kept < cost).any(axis=1)).any():
            front.append(usable[index])
            kept = np.vstack([kept, cost])
    return front
