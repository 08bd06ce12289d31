"""Where a race for the best config stands. It is replayed from the trials, so it survives a restart."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.columns import Row
from orchestrator.model.plan import FIRST_REPEATS
from orchestrator.results.config_result import RaceRole, estimates
from orchestrator.results.requirements import has_failed_requests, why_refusing
from orchestrator.results.state import RunState
from orchestrator.stats.difference import is_number, is_positive
from orchestrator.stats.verdict import survivors

FRESH_REPEATS = 5  # the leader was picked partly for its luck, so it is measured again this often


@dataclass(frozen=True)
class Race:
    live: list[str]  # the configs that may still be the best; once a round has been judged, the leader first
    rounds: int  # the repeats that each of them must have before the next step
    fresh: range | None = None  # once the race is over: the repeats that confirm the leader
    is_confirmed: bool = False

    def role(self, key: str) -> RaceRole:
        if key not in self.live:
            return RaceRole.DROPPED
        return RaceRole.WINNER if self.is_confirmed and key == self.live[0] else RaceRole.SURVIVOR


def replay(state: RunState, keys: Sequence[str]) -> Race:
    """Run the race among these configs as far as their trials go."""
    plan, policy = state.plan, state.plan.policy
    assert plan.question.objective
    metric = plan.question.objective.metric
    live = [key for key in keys if can_win(state, key, metric)]
    entrants, rounds = len(live), FIRST_REPEATS
    while live:
        trials = {key: [state.measured(key).get(repeat) for repeat in range(rounds)] for key in live}
        if not all(all(own) for own in trials.values()):
            return Race(live, rounds)
        values = {key: [trial.value(metric) for trial in own if trial] for key, own in trials.items()}
        values = {key: own for key, own in values.items() if meets_constraints(state, key, rounds)}
        live = (
            survivors(values, plan.question.objective.maximize, policy.tolerance, entrants) if values else []
        )
        elapsed = max(trial.elapsed for own in trials.values() for trial in own if trial)
        if len(live) <= 1 or rounds >= policy.max_repeats or (policy.budget and elapsed >= policy.budget):
            break
        rounds += 1
    fresh = range(rounds, rounds + FRESH_REPEATS) if entrants > 1 else range(rounds)
    is_confirmed = bool(live) and all(repeat in state.measured(live[0]) for repeat in fresh)
    return Race(live, rounds, fresh, is_confirmed)


def can_win(state: RunState, key: str, metric: str) -> bool:
    """Return whether the config has neither failed, nor left out the metric in a repeat."""
    if state.halted(key) or state.failure(key):
        return False
    return all(is_number(trial.value(metric)) for trial in state.measured(key).values())


def meets_constraints(state: RunState, key: str, rounds: int) -> bool:
    """Return whether the config meets `require` and `--where` on its first repeats.

    Otherwise a fast config that cannot win would push out those that can. A clause on a column that
    appears only in the finished table is left to the conclusion.
    """
    plan = state.plan
    has_failures = any(has_failed_requests(trial.metrics) for trial in state.measured(key).values())
    if not (plan.question.require or plan.question.where or has_failures):
        return True
    ours = early_values(state, key, rounds)
    terms: list[constraint.Clause | constraint.Either] = []
    if plan.question.require:
        terms += constraint.parse(plan.question.require, may_name_baseline=True, columns=ours).terms
    if plan.question.where:
        terms += constraint.parse(plan.question.where, columns=ours).terms
    wanted = constraint.Constraint(tuple(terms))
    if why_refusing(wanted, ours):
        return False
    theirs = early_values(state, plan.pairs.get(key, key), rounds)
    try:
        return not wanted.judged(lambda c: c.why_not(ours, theirs) if c.column in ours else None)
    except BadInput:  # the conclusion reports it
        return True


def early_values(state: RunState, key: str, rounds: int) -> Row:
    """Return the config's axes, estimates and speedup, from its first repeats."""
    plan = state.plan
    assert plan.question.objective
    trials = {repeat: trial for repeat, trial in state.measured(key).items() if repeat < rounds}
    axes = {axis: value for axis, value in plan.configs[key].items() if not isinstance(value, list | dict)}
    found = axes | estimates(trials.values(), plan.policy)
    baseline, ratios = state.measured(plan.workload_of(key)), []
    for repeat in trials.keys() & baseline.keys():
        ours, theirs = (side[repeat].value(plan.question.objective.metric) for side in (trials, baseline))
        if is_positive(ours) and is_positive(theirs):
            ratios.append(ours / theirs if plan.question.objective.maximize else theirs / ours)
    if ratios:
        found["speedup"] = geometric_mean(ratios)
    return found
