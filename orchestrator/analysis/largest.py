"""The boundary that `--largest` found, in words."""

from orchestrator.analysis.conclusion import GroupOutcome
from orchestrator.analysis.phrases import Phrases
from orchestrator.model.status import Status


def lead(say: Phrases) -> str:
    standings, axis = say.conclusion.workloads, str(say.space.plan.question.largest)
    what = f"The largest {axis} that runs{say.with_constraint}"
    if len(standings) == 1:
        return f"{what}: {boundary(say, standings[0])}"
    found = sorted(one.config[axis] for one in say.conclusion.winners)
    text = " to ".join(map(str, dict.fromkeys([found[0], found[-1]]))) if found else "not found"
    return f"{what}: {text}, in {len(found):,} of {len(standings):,} workloads"


def boundary(say: Phrases, standing: GroupOutcome) -> str:
    """Return the largest value with its figure, and why the next one is too large."""
    axis, winner = str(say.space.plan.question.largest), standing.winner
    if not winner and any(not one.unmet for one in standing.screened):
        return "not confirmed yet"
    reasons = {one.result: one.reason for one in standing.disqualified}
    reasons |= {
        one: "it runs out of memory" if one.status.lacks_memory else f"its status is {one.status}"
        for one in (*reasons, *standing.failed)
        if one.status is not Status.OK
    }
    others = [a for a in say.space.plan.varying if a != axis]
    beyond = [
        one
        for one in reasons
        if one.status is not Status.UNSUPPORTED
        and (
            not winner
            or (
                one.config[axis] > winner.config[axis]
                and all(one.config[a] == winner.config[a] for a in others)
            )
        )
    ]
    first = min(beyond, key=lambda one: one.config[axis], default=None)
    why = f"at {first.config[axis]}, {reasons[first]}" if first else "the grid has no larger one"
    if not winner:
        return f"there is none; {why}" if first else "there is none"
    choices = say.label(winner, [a for a in others if a not in standing.scope])
    figure = (
        "" if say.metric == axis else f", where {say.objective.name} is {say.value_with_interval(winner)}"
    )
    return f"{winner.config[axis]}{f' with {choices}' if choices else ''}{figure}; {why}"
