"""What a config's first trials say of it. That only steers: the answer is judged as in any race."""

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

BELOW_THE_WORST = 0.1  # the merits of configs that miss `require` span this much
# A workload is flat once it has so many results, three quarters of the earliest are within so many
# tolerances of the best, and the later half gained less than half a tolerance.
FLAT_RESULTS, FLAT_EARLIEST, FLAT_TOLERANCES = 30, 20, 2.5


class Score(NamedTuple):
    value: float = math.inf  # less is better. It is infinite if the config cannot win
    miss: float = math.inf  # then: how far it is from meeting `require`. It is infinite if the config failed


class Scorer:
    """Follows a run's state, and scores a config again only when it has news."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._scores: dict[str, Score] = {}
        self._changes_seen = 0

    def of(self, keys: Sequence[str]) -> dict[str, Score]:
        """Score the configs that have a trial, once their baselines have one too, for `require`."""
        state, news = self.state, self.state.changes[self._changes_seen :]
        self._changes_seen = len(state.changes)
        # Whether a config did less work than a rival depends on them all.
        for key in list(self._scores) if news and state.plan.question.amounts else news:
            self._scores.pop(key, None)

        def has_ended(key: str) -> bool:
            return bool(state.ended(key)) or state.halted(key)

        due = [key for key in keys if key not in self._scores and has_ended(key)]
        values = {key: value_of(state, key) for key in due if has_ended(state.plan.pairs.get(key, key))}
        sound = [key for key in values if values[key] < math.inf]
        passing = eligible(state, sound, 1) if sound else None
        self._scores |= dict.fromkeys(values, Score())
        for key in sound:
            passes = passing is None or key in passing
            self._scores[key] = Score(values[key], 0) if passes else Score(miss=miss_of(state, key))
        return {key: self._scores[key] for key in keys if key in self._scores}


def combined(cases: Sequence[Score]) -> Score:
    """Return the score of a config that has several cases: their geometric mean."""
    values = [case.value for case in cases]
    if math.inf in values:
        return Score(miss=sum(case.miss for case in cases))
    if min(values) > 0 or max(values) < 0:
        return Score(math.copysign(geometric_mean(map(abs, values)), values[0]), 0)
    return Score(fmean(values), 0)


def values_of(state: RunState, key: str) -> list[float]:
    """Return the objective in the config's screenings, or else in its repeats."""
    assert state.plan.question.objective
    trials = (state.screenings(key) or state.counted(key)).values()
    return list(filter(is_number, (trial.value(state.plan.question.objective.metric) for trial in trials)))


def value_of(state: RunState, key: str) -> float:
    assert state.plan.question.objective
    if state.failure(key) or state.halted(key) or not (values := values_of(state, key)):
        return math.inf
    return fmean(values) * (-1 if state.plan.question.objective.maximize else 1)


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

    Those that miss `require` lie below all that can win, the nearest first. A failure has minus infinity.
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
    below[math.inf] = -math.inf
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
