"""Choosing a race's finalists from screenings, which are rough and cheap.

Every config is screened once, and the best few again, which shows the noise. Those that may still be the
best, given that noise, are screened a few times more.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from orchestrator.model.plan import FIRST_REPEATS
from orchestrator.model.trial import FIRST_SCREENING, TrialSpec
from orchestrator.results.race import eligible
from orchestrator.results.state import RunState
from orchestrator.stats.difference import Scale
from orchestrator.strategies.scores import Scorer, values_of

FINALISTS = 3
SCREENED_TWICE = 6  # the best configs
MOST_SCREENINGS = 6  # of one config
STANDARD_ERRORS = 2.5  # by which a config must lie behind the leader to be left out


def unscreened(state: RunState, keys: Sequence[str]) -> list[TrialSpec]:
    """Return the first screening of each config that has no trial."""
    return [TrialSpec(key, FIRST_SCREENING) for key in keys if not state.ended(key) and not state.halted(key)]


def ranked(scorer: Scorer, keys: Sequence[str]) -> list[str]:
    """Return the configs that work, the best first. Last come the misses of `require`, nearest first."""
    scores = scorer.of(keys)
    return sorted((key for key in scores if scores[key].miss < math.inf), key=scores.__getitem__)


def rescreenings(scorer: Scorer, keys: Sequence[str]) -> list[TrialSpec]:
    """Return the screenings that are needed to tell which of a race's configs are the best."""
    state, scores = scorer.state, scorer.of(keys)
    order = [key for key in ranked(scorer, keys) if scores[key].value < math.inf and state.screenings(key)]
    if len(order) <= FINALISTS:
        return []
    values = {key: values_of(state, key) for key in order}
    unsure = [key for key in order[:SCREENED_TWICE] if len(values[key]) < 2] or contenders(state, values)
    numbers = range(FIRST_SCREENING, -MOST_SCREENINGS - 1, -1)
    missing = {key: [n for n in numbers if n not in state.screenings(key)] for key in unsure}
    return [TrialSpec(key, own[0]) for key, own in missing.items() if own]


def contenders(state: RunState, values: dict[str, list[float]]) -> list[str]:
    """Return the leader and all that may beat it by half the tolerance, if they are too many for the race."""
    assert state.plan.question.objective
    scale = Scale(
        [value for own in values.values() for value in own], state.plan.question.objective.maximize, 0
    )
    scores = {key: list(map(scale.score, own)) for key, own in values.items()}
    means = {key: fmean(own) for key, own in scores.items()}
    squares = sum((score - means[key]) ** 2 for key, own in scores.items() for score in own)
    noise = math.sqrt(squares / sum(len(own) - 1 for own in scores.values()))
    leader = next(iter(scores))
    to_beat = means[leader] + math.log1p(state.plan.policy.tolerance / 2)

    def best_case(key: str) -> float:
        return means[key] + STANDARD_ERRORS * noise * math.sqrt(
            1 / len(scores[key]) + 1 / len(scores[leader])
        )

    found = [key for key in scores if key == leader or best_case(key) > to_beat]
    return found if len(found) > FINALISTS else []


def finalists(scorer: Scorer, keys: Sequence[str], count: int) -> list[str]:
    """Return so many configs that go to the race. One that fails there, or misses `require`, makes room."""
    state, scores, found = scorer.state, scorer.of(keys), []
    for key in ranked(scorer, keys):
        rounds = len(state.measured(key))
        has_missed = rounds >= FIRST_REPEATS and eligible(state, [key], rounds) == []
        if not has_missed or scores[key].value == math.inf:  # the nearest misses are measured, and no more
            found.append(key)
        if len(found) == count:
            break
    return found
