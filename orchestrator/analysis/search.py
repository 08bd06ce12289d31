"""How a search went: how much it saw, whether it was still improving, and which axes matter."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.analysis.conclusion import Conclusion, GroupOutcome
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, listed, plural
from orchestrator.model.columns import ELAPSED
from orchestrator.model.config import label
from orchestrator.model.status import Status
from orchestrator.model.values import is_number
from orchestrator.results.config_result import ConfigResult, RaceRole

LATE = 1 / 3  # the share of a workload's configs, at its end, in which a gain shows that it was improving
MATTERS, NEGLIGIBLE = 0.05, 0.01  # shares of the importance
MOST_KNOBS = 4


class Step(NamedTuple):
    """A config that could win, at the time of its first trial."""

    seconds: float
    result: ConfigResult
    value: float  # of the objective, in that trial
    best: float  # so far


def steps(run_data: RunData) -> dict[str, list[Step]]:
    """Return the configs in the order of their trying, by the name of their workload."""
    plan, table = run_data.plan, run_data.tables.trials
    goal = plan.question.objective
    if not plan.is_search or not goal or not {ELAPSED, goal.metric} <= set(table.column_names):
        return {}
    untried = {r.key: r for r in run_data.results if r.status is Status.OK and not r.unmet}
    axes, better = [*(plan.question.each or []), *plan.apart], max if goal.maximize else min
    found: dict[str, list[Step]] = defaultdict(list)
    for row in table.select(["config__id", ELAPSED, goal.metric]).to_pylist():
        if is_number(value := row[goal.metric]) and (result := untried.pop(row["config__id"], None)):
            own = found[label(plan.shown(result.config), axes) if axes else ""]
            own.append(Step(row[ELAPSED], result, value, better(value, own[-1].best) if own else value))
    return found


def was_improving(own: list[Step], tolerance: float) -> bool:
    """Return whether the last third of the configs gained over half the tolerance."""
    before = own[max(0, len(own) - 1 - max(1, round(LATE * len(own))))].best
    return len(own) < 3 or abs(own[-1].best - before) > tolerance / 2 * abs(before)


def sentences(run_data: RunData, conclusion: Conclusion) -> Iterator[str]:
    plan, processes = run_data.plan, run_data.plan.process_of
    tried = {processes(r.key) for r in run_data.results if r.status is not Status.PENDING}
    if screened := {processes(r.key) for r in run_data.results if r.is_screened}:
        yield f"Screening set aside {plural(len(screened), 'config')}; their figures are rough."
    if not plan.is_search or not plan.draw:
        return
    if len(tried) < plan.draw.size:
        share = f"{100 * len(tried) / plan.draw.size:.2g}%"
        yield f"The search saw {len(tried):,} of {plural(plan.draw.size, 'config')} ({share})."
        yield from improving(run_data)
    yield from knobs(run_data)
    unconfirmed = [one for one in conclusion.workloads or conclusion.standings if is_unconfirmed(one)]
    if plan.tuning and unconfirmed:
        where = [label(one.scope, one.scope) for one in unconfirmed if one.scope]
        yield (
            f"Confirming the winner{f' at {and_more(where)}' if where else ''} did not fit in "
            f"{plan.tuning.seconds:g} s; the same command with a larger --tune goes on."
        )


def is_unconfirmed(standing: GroupOutcome) -> bool:
    if standing.winner:
        return not any(one.role is RaceRole.WINNER for one in (standing.winner, *standing.ties))
    return any(not one.unmet for one in standing.screened) or not (standing.disqualified or standing.failed)


def improving(run_data: RunData) -> Iterator[str]:
    found = steps(run_data)
    names = [name for name, own in found.items() if was_improving(own, run_data.plan.policy.tolerance)]
    if names:
        where = f" at {and_more(names)}" if len(found) > 1 else ""
        yield f"It was still improving{where}, so a longer search may find better."
    elif found:
        margin = f"{50 * run_data.plan.policy.tolerance:g}%"
        yield f"Its last third gained under {margin}, though a config that it did not see may be better."


def knobs(run_data: RunData) -> Iterator[str]:
    shares = run_data.plan.importance
    if len(shares) < 2:
        return
    main = [
        f"{axis} ({share:.0%})" for axis, share in Counter(shares).most_common(MOST_KNOBS) if share >= MATTERS
    ]
    idle = [axis for axis, share in shares.items() if share < NEGLIGIBLE]
    text = (
        f"By its model, what matters most is {listed(main)}" if main else "By its model, no axis stands out"
    )
    yield text + (f"; {listed(idle)} hardly {'matters' if len(idle) == 1 else 'matter'}." if idle else ".")
