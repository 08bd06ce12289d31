"""Where a race for the best config stands. It is replayed from the trials, so it survives a restart."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput
from orchestrator.model.columns import Row
from orchestrator.model.config import identity
from orchestrator.model.plan import FIRST_REPEATS
from orchestrator.model.question import Question
from orchestrator.model.values import is_number, is_positive
from orchestrator.results.config_result import RaceRole, estimates
from orchestrator.results.requirements import Requirement, did_less
from orchestrator.results.state import RunState
from orchestrator.stats.difference import paired
from orchestrator.stats.verdict import exp, misjudged, survivors

FRESH_REPEATS = 5  # the leader was picked partly for its luck, so it is measured again this often
MOST_RESTARTS = 3  # of a race whose leader turns out to be slow now and then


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
    metric, maximize = plan.question.objective.metric, plan.question.objective.maximize
    admitted = (key for key in keys if state.counted(key) or not plan.is_screened(key))
    live = [key for key in admitted if can_win(state, key, metric)]
    entrants, rounds, restarts = len(live), FIRST_REPEATS, 0
    # If screenings chose one finalist, none of its repeats had a part in that.
    is_chosen = entrants == 1 or (plan.is_screened(keys[0]) and len(set(live) - plan.baselines_in_use) == 1)
    judged: dict[str, list[float]] = {}  # the values with which each config last stood in a round
    leaders: list[str] = []
    while live:
        trials = {key: [state.measured(key).get(repeat) for repeat in range(rounds)] for key in live}
        if not all(all(own) for own in trials.values()):
            return Race(live, rounds)
        if (allowed := eligible(state, live, rounds)) is None:
            return Race(live, rounds)
        values = {key: [trial.value(metric) for trial in trials[key] if trial] for key in allowed}
        judged = {key: series for key, series in judged.items() if key not in live} | values
        live = (
            survivors(values, maximize, policy.tolerance, entrants, plan.resolution(metric)) if values else []
        )
        leaders += live[:1]
        elapsed = max(trial.elapsed for own in trials.values() for trial in own if trial)
        is_over = (
            len(live) <= 1 or rounds >= policy.max_repeats or (policy.budget and elapsed >= policy.budget)
        )
        if not is_over:
            rounds += 1
            continue
        fresh = range(rounds) if is_chosen else range(rounds, rounds + FRESH_REPEATS)
        if not live or not all(repeat in state.measured(live[0]) for repeat in fresh):
            return Race(live, rounds, fresh)
        judged[live[0]] = [state.measured(live[0])[repeat].value(metric) for repeat in range(fresh.stop)]
        rivals = misjudged(judged, [*dict.fromkeys(leaders), live[0]], maximize)
        if not rivals or restarts == MOST_RESTARTS:
            return Race(live, rounds, fresh, is_confirmed=True)
        live, rounds, restarts = [live[0], *rivals], fresh.stop, restarts + 1
    return Race(live, rounds, range(rounds))


def can_win(state: RunState, key: str, metric: str) -> bool:
    """Return whether the config has neither failed, nor left out the metric in a repeat."""
    if state.halted(key) or state.failure(key):
        return False
    return all(is_number(trial.value(metric)) for trial in state.measured(key).values())


def eligible(state: RunState, keys: list[str], rounds: int) -> list[str] | None:
    """Return the configs that meet `require` and `--where` on their first repeats.

    Otherwise a fast config that cannot win would push out those that can. Return None if that takes the
    sweep's `derive`, and its driver has not yet journalled this round.
    """
    plan, question = state.plan, state.plan.question
    if not (question.require or question.where or question.implied or question.amounts):
        return keys
    needed = list(dict.fromkeys([*keys, *(plan.pairs[key] for key in keys if key in plan.pairs)]))
    rows = {key: early_values(state, key, rounds) for key in needed}
    if plan.derives and (question.require or question.where):
        if (derived := derived_values(state, needed, rounds)) is None:
            return None
        rows = {key: row | derived[key] for key, row in rows.items()}
    columns = {name for row in rows.values() for name in row}
    wanted = [Requirement(question, columns), Requirement(Question(require=question.where), columns)]
    less = did_less(plan, rows)

    def passes(key: str) -> bool:
        return key not in less and not any(
            one.why_not(rows[key], rows.get(plan.workload_of(key), {})) for one in wanted
        )

    try:
        return list(filter(passes, keys))
    except BadInput:  # the conclusion reports it
        return keys


def derived_values(state: RunState, keys: list[str], rounds: int) -> dict[str, Row] | None:
    """Return what `derive` makes of each config's first repeats, or None if that is not known."""
    derived, ids = state.history.derived, {}
    for key in keys:
        trials = [state.counted(one) for one in (key, state.plan.workload_of(key))]
        first = [own[n].id for own in trials for n in range(rounds) if n in own]
        ids[key] = identity(
            [key, first + [t.id for t in state.early(key, rounds).values() if t.is_screening]]
        )
    if derived.compute and not all(one in derived.computed for one in ids.values()):
        for key, values in derived.compute(state, keys, rounds).items():
            derived.add(ids[key], values)
    is_known = all(one in derived.values for one in ids.values())
    return {key: derived.values[one] for key, one in ids.items()} if is_known else None


def early_values(state: RunState, key: str, rounds: int) -> Row:
    """Return the config's axes, estimates and speedup, from its first repeats."""
    plan = state.plan
    assert plan.question.objective
    trials = state.early(key, rounds)
    axes = {axis: value for axis, value in plan.configs[key].items() if not isinstance(value, list | dict)}
    found = axes | estimates(trials.values(), plan)
    goal = plan.question.objective
    ours, theirs = (
        {r: value for r, trial in side.items() if is_positive(value := trial.value(goal.metric))}
        for side in (trials, state.early(plan.workload_of(key), rounds))
    )
    if difference := paired(theirs, {key: ours}, goal.maximize, plan.policy).get(key):
        found["speedup"] = exp(difference.gain.mean)
    return found
