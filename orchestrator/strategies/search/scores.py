"""What a search learns from a config's trials. It only steers: the answer is judged as in any race."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean, geometric_mean
from typing import NamedTuple

from orchestrator.errors import BadInput
from orchestrator.model.values import is_number
from orchestrator.results.race import early_values, eligible
from orchestrator.results.requirements import Requirement
from orchestrator.results.state import RunState

BELOW_THE_WORST = 0.1  # the merits of configs that cannot win span this much
# A workload is flat once it has so many results, three quarters of the earliest are within so many
# tolerances of the best, and the later half gained less than half a tolerance.
FLAT_RESULTS, FLAT_EARLIEST, FLAT_TOLERANCES = 30, 20, 2.5


class Score(NamedTuple):
    value: float = math.inf  # less is better. It is infinite if the config cannot win
    miss: float = math.inf  # then: how far it is from meeting `require`. It is infinite if the config failed


def scores(cases: RunState, rows: Mapping[str, Sequence[str]]) -> dict[str, Score]:
    """Score configs, given with their rows in the state by case. Several cases give their geometric mean."""
    values = {row: value_of(cases, row) for own in rows.values() for row in own}
    sound = [row for row in values if values[row] < math.inf]
    passing = eligible(cases, sound, 1) if sound else None
    unmet = set() if passing is None else set(sound) - set(passing)
    found = {}
    for key, own in rows.items():
        each = [values[row] for row in own]
        if math.inf in each:
            found[key] = Score()
        elif not unmet.isdisjoint(own):
            found[key] = Score(miss=sum(miss_of(cases, row) for row in own))
        elif min(each) > 0 or max(each) < 0:
            found[key] = Score(math.copysign(geometric_mean(map(abs, each)), each[0]), 0)
        else:
            found[key] = Score(fmean(each), 0)
    return found


def value_of(state: RunState, key: str) -> float:
    objective = state.plan.question.objective
    assert objective
    values = [trial.value(objective.metric) for trial in state.counted(key).values()]
    if state.failure(key) or state.output_fault(key) or not values or not all(map(is_number, values)):
        return math.inf
    return fmean(values) * (-1 if objective.maximize else 1)


def miss_of(state: RunState, key: str) -> float:
    """Return by how much a config's numbers break the clauses of `require`, each relative to its limit."""
    row, baseline = (early_values(state, one, 1) for one in (key, state.plan.pairs.get(key, key)))
    miss = 0.0
    for clause in Requirement(state.plan.question, row).stated.clauses:
        with suppress(BadInput):  # the conclusion reports it
            if is_number(value := row.get(clause.column)) and clause.why_not(row, baseline):
                limit = clause.limit(float, baseline)
                miss += abs(value - limit) / (abs(limit) or 1) if is_number(limit) else 0
    return miss


def merits(workload: Mapping[str, Score]) -> dict[str, float]:
    """Return each config's speed as a share of the best, so that workloads of any size can be compared.

    Those that cannot win lie below all that can: first the nearest misses, and last the failures.
    """
    values = {key: score.value for key, score in workload.items() if score.value < math.inf}
    best, worst = min(values.values(), default=1), max(values.values(), default=1)
    if best > 0 or worst < 0:
        found = {key: best / value if best > 0 else value / best for key, value in values.items()}
    else:
        found = {key: 1 - (value - best) / (worst - best or 1) for key, value in values.items()}
    floor = min(found.values(), default=0)
    misses = sorted({score.miss for key, score in workload.items() if key not in values})
    below = {miss: floor - BELOW_THE_WORST * rank / len(misses) for rank, miss in enumerate(misses, 1)}
    return {key: found[key] if key in found else below[score.miss] for key, score in workload.items()}


def is_flat(workload: Sequence[Score], tolerance: float) -> bool:
    """Return whether more configs are not worth trying. The scores are in the order of their choosing."""
    if len(workload) < FLAT_RESULTS:
        return False
    values = [score.value for score in workload]
    best = min(values)
    typical = sorted(values[:FLAT_EARLIEST])[FLAT_EARLIEST * 3 // 4 - 1]
    margin = tolerance * abs(best)
    return typical - best < FLAT_TOLERANCES * margin and min(values[: len(values) // 2]) - best < margin / 2
